"""Tasks that insert a finding into real normal ECGs. A sham edit gives the paired negative."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.planted.examples import (
    Example,
    GroundTruth,
    Split,
    Task,
    build_beat_truth,
    build_wave_truth,
    load_normal_traces,
)
from heartglass.edits import editing, timing
from heartglass.edits.trace import InfeasibleEditError, Trace, subtract_chords
from heartglass.grading.cells import Span

# Returns the edited trace, the ground truth and the sham trace.
FindingInserter = Callable[[Trace, Generator], tuple[Trace, GroundTruth, Trace]]
_ECTOPIC_QRS_MS, _ECTOPIC_EARLY_S = 150, 0.16


def _build_task(insert_finding: FindingInserter, **fields: Any) -> Task:
    def generate_examples(data: Path, split: Split, count: int, seed: int) -> list[Example]:
        rng, examples = np.random.default_rng(seed), []
        for trace in load_normal_traces(data, split, count, seed):
            with suppress(InfeasibleEditError):
                positive, truth, negative = insert_finding(trace, rng)
                examples += [Example(positive.ecg, 1, truth), Example(negative.ecg, 0)]
        return examples

    return Task(generate_examples, **fields)


def build_morphology_task(
    edit: str, amounts: tuple[float, float], wave: str, leads: tuple[str, ...], feature: str
) -> Task:
    """Edit `wave` by a random amount in `amounts`. The sham applies at most 10% of that change."""

    def insert_finding(trace: Trace, rng: Generator) -> tuple[Trace, GroundTruth, Trace]:
        edited = editing.apply_edit(trace, edit, rng.uniform(*amounts), leads=leads or None)
        sham = trace.add_signal(
            rng.uniform(-0.1, 0.1) * (edited.independent_ecg.signal - trace.independent_ecg.signal)
        )
        return edited, build_wave_truth(trace.ecg, trace.beats, [wave], leads), sham

    return _build_task(insert_finding, features=(feature,))


def build_interval_task(
    edit: str, ms: tuple[float, float], waves: tuple[str, ...], feature: str
) -> Task:
    def insert_finding(trace: Trace, rng: Generator) -> tuple[Trace, GroundTruth, Trace]:
        value, seed = rng.uniform(*ms), int(rng.integers(2**31))
        # Apply the same random shift as the sham, so that the shift does not leak the label.
        edited = timing.shift_randomly(editing.apply_edit(trace, edit, value), rng)
        sham = editing.apply_sham(trace, edit, value, seed=seed)
        return edited, build_wave_truth(edited.ecg, edited.beats, waves), sham

    return _build_task(insert_finding, features=(feature,))


def build_ectopic_beat_task() -> Task:
    """Make one beat premature, wide and inverted. The sham shifts that beat by one sample."""

    def insert_finding(trace: Trace, rng: Generator) -> tuple[Trace, GroundTruth, Trace]:
        fs, beats = trace.independent_ecg.fs, trace.beats
        beat_index = int(rng.integers(1, len(beats) - 1))
        wide = editing.apply_edit(editing.apply_edit(trace, "t_wave", -1), "qrs", _ECTOPIC_QRS_MS)
        start, end = wide.beats.qrs_on[[beat_index]], wide.t_ends[[beat_index]]
        ectopic = -rng.uniform(1, 1.6) * subtract_chords(
            wide.independent_ecg.signal, fs, start, end
        )
        original_beat = subtract_chords(
            trace.independent_ecg.signal, fs, beats.p_on[[beat_index]], trace.t_ends[[beat_index]]
        )
        early = _ECTOPIC_EARLY_S
        edited = trace.add_signal(np.roll(ectopic, -round(early * fs), axis=1) - original_beat)
        sham = trace.add_signal(np.roll(original_beat, rng.choice([-1, 1]), axis=1) - original_beat)
        peaks = beats.r_peak - early * (np.arange(len(beats)) == beat_index)
        return (
            edited,
            build_beat_truth(edited.ecg, peaks, beat_index, Span(start[0] - early, end[0] - early)),
            sham,
        )

    return _build_task(insert_finding, pooling="attention")


def build_narrowband_task(hz: float, leads: tuple[str, ...]) -> Task:
    """Add a sinusoid of frequency `hz` to `leads`. The sham adds white noise of equal power."""

    def insert_finding(trace: Trace, rng: Generator) -> tuple[Trace, GroundTruth, Trace]:
        free = trace.independent_ecg
        amplitude = rng.uniform(0.03, 0.06) * np.isin(free.leads, leads)[:, None]
        tone = np.sin(2 * np.pi * (hz * trace.times + rng.random()))
        noise = rng.standard_normal(free.samples) / np.sqrt(2)
        truth = GroundTruth([Span(0, free.seconds, leads)], np.zeros(free.samples, int), [0])
        return trace.add_signal(amplitude * tone), truth, trace.add_signal(amplitude * noise)

    return replace(_build_task(insert_finding), hz=hz)
