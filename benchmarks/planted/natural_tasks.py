"""Tasks on unedited ECGs: annotated ectopic beats and wave amplitude regression."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.planted.examples import (
    FS,
    SECONDS,
    Example,
    Split,
    Task,
    build_beat_truth,
    build_wave_truth,
    load_normal_traces,
)
from heartglass.ecg import Ecg
from heartglass.ecg.filters import resample
from heartglass.formats import read
from heartglass.grading.cells import Span
from recipes.datasets import mitdb

_DEVELOPMENT = (114, 116, 205, 215, 223)
_RECORDS = {
    "train": [number for number in mitdb.DS1 if number not in _DEVELOPMENT],
    "development": _DEVELOPMENT,
    "test": mitdb.DS2,
}
_BEFORE_PEAK_S, _AFTER_PEAK_S, _MARGIN_S = 0.1, 0.4, 0.5


def build_real_ectopic_beat_task() -> Task:
    """Classify MIT-BIH lead II strips: no ventricular beat, or one (one or more in training)."""

    def generate_examples(data: Path, split: Split, count: int, seed: int) -> list[Example]:
        directory, rng = data / "mitdb", np.random.default_rng(seed)
        numbers = [n for n in _RECORDS[split] if (directory / f"{n}.hea").exists()]
        ranked_by_class: list[list[tuple[int, Example]]] = [[], []]
        for number in numbers:
            strips = list(_extract_strips(directory, number, rng, allow_multiple=split == "train"))
            for value, ranked in enumerate(ranked_by_class):
                ranked += enumerate(strip for strip in strips if strip.value == value)
        # Sample round-robin across patients, so that no patient dominates.
        count *= 3 if split == "train" else 1
        ordered = (sorted(ranked, key=lambda pair: pair[0])[:count] for ranked in ranked_by_class)
        strips = [strip for ranked in ordered for _, strip in ranked]
        return [_augment_strip(strip, rng) for strip in strips * 4] if split == "train" else strips

    return Task(generate_examples, pooling="mean-max", steps=600)


def _augment_strip(strip: Example, rng: np.random.Generator) -> Example:
    """Randomise gain, polarity and speed, because the training set has few patients."""
    signal = resample(strip.ecg.signal, FS, rng.choice([85, 90, 95, 100, 105]))
    signal = np.pad(signal, ((0, 0), (0, 2 * FS)), mode="edge")[:, : SECONDS * FS]
    gain = rng.uniform(0.5, 1.8) * rng.choice([1, 1, 1, -1])
    return Example(strip.ecg.with_signal(gain * signal), strip.value)


def _extract_strips(
    directory: Path, number: int, rng: np.random.Generator, *, allow_multiple: bool
) -> Iterator[Example]:
    record = read(directory / f"{number}.hea")
    signal = resample(record.lead("II"), record.fs, FS)
    times, classes = mitdb.read_beats(directory, number)
    for start in rng.permutation(int(record.seconds // SECONDS)) * SECONDS:
        in_window = np.abs(times - start - SECONDS / 2) < SECONDS / 2 + _MARGIN_S
        peaks, abnormal = times[in_window] - start, np.flatnonzero(classes[in_window] != "N")
        ecg = Ecg(signal[start * FS : (start + SECONDS) * FS], FS, ["II"])
        if not len(abnormal):
            yield Example(ecg, 0)
        elif allow_multiple and len(abnormal) > 1 and set(classes[in_window][abnormal]) == {"V"}:
            yield Example(ecg, 1)
        elif (
            list(classes[in_window][abnormal]) == ["V"]
            and _MARGIN_S < peaks[abnormal[0]] < SECONDS - _MARGIN_S
        ):
            span = Span(peaks[abnormal[0]] - _BEFORE_PEAK_S, peaks[abnormal[0]] + _AFTER_PEAK_S)
            yield Example(ecg, 1, build_beat_truth(ecg, peaks, abnormal[0], span))


def build_wave_height_task(name: str, wave: str, lead: str, feature: str) -> Task:
    """Regress the height of the "r", "s" or "t" wave in one chest lead, in mV."""

    def generate_examples(data: Path, split: Split, count: int, seed: int) -> list[Example]:
        rng, examples = np.random.default_rng(seed), []
        for trace in load_normal_traces(data, split, count, seed):
            ecg, height = trace.ecg, getattr(trace.measurements.leads[lead], name)
            truth, chest = (
                build_wave_truth(ecg, trace.beats, [wave], (lead,)),
                np.char.startswith(ecg.leads, "V"),
            )
            # Scale each chest lead independently in training, so that adjacent leads cannot predict
            # the target.
            for _ in range(4 if split == "train" else 1):
                gains = np.where(chest & (split == "train"), rng.uniform(0.4, 1.6, len(chest)), 1)
                value = height * gains[ecg.leads.index(lead)]
                examples.append(Example(ecg.with_signal(gains[:, None] * ecg.signal), value, truth))
        return [example for example in examples if np.isfinite(example.value)]

    return Task(generate_examples, features=(feature,), outputs="values")
