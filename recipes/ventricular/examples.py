"""Labelled signals. A label is a bit mask of the allowed classes, as most sources are partial."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heartglass.datasets.layouts import cinc2017
from heartglass.ecg import Ecg
from heartglass.ecg.filters import resample
from heartglass.ecg.leads import INDEPENDENT
from heartglass.formats import read
from heartglass.waves import segmenter
from heartglass.waves.delineation import delineate
from heartglass.waves.ventricular import FS, RhythmClass, preprocess_signal
from recipes.datasets import mitdb, ventricular
from recipes.datasets.resting import DATASETS, load_split_table

OTHER, VT, VF, ASYSTOLE, ARTEFACT = (1 << rhythm for rhythm in RhythmClass)
UNKNOWN = OTHER | VT | VF | ASYSTOLE | ARTEFACT
_RHYTHM_LABELS = {
    **dict.fromkeys(("VF", "VFIB", "VFL"), VF),
    "VT": VT,
    "ASYS": ASYSTOLE,
    "NOISE": OTHER | ARTEFACT | ASYSTOLE,
    **dict.fromkeys(("HGEA", "IVR"), OTHER | VT),
    **dict.fromkeys(("VER", "SBR"), OTHER | ASYSTOLE),
}
# The scan benchmark scores these DS1 records.
_HELD_OUT_MITDB = (205, 207)
_WIDE_LABELS, _FAST_LABELS = ["CLBBB", "CRBBB", "IVCD"], ["AFIB", "AFLT", "STACH"]
_CONFUSABLE_LABELS = ("CLBBB", "CRBBB", "PACE", "SVTAC", "AFLT", "AFIB", "STACH", "WPW", "BIGU")


class Example(NamedTuple):
    """`signal` is (leads, samples) at `FS`. A crop contains one of the `anchors` samples."""

    signal: np.ndarray
    labels: np.ndarray
    anchors: np.ndarray


class BeatTemplates(NamedTuple):
    """A record's leads, with one wide ectopic beat and one narrow beat, from QRS onset to T end."""

    signal: np.ndarray
    ectopic: np.ndarray
    narrow: np.ndarray


def _build_example(ecg: Ecg, label: int) -> Example:
    signal = preprocess_signal(ecg.signal, ecg.fs)
    samples = signal.shape[1]
    return Example(signal, np.full(samples, label, np.uint8), np.arange(0, samples, FS))


def _relax_ventricular_labels(example: Example) -> None:
    """VFDB marks long stretches of VF as VT, and CUDB marks monomorphic VT as VF.

    Both classes are allowed wherever the periodicity of the signal contradicts the mark.
    """
    for start in range(0, len(example.labels) - 4 * FS, 4 * FS):
        labels = example.labels[start : start + 4 * FS]
        if (labels == VT).all() or (labels == VF).all():
            x = np.nan_to_num(example.signal[:, start : start + 4 * FS])
            # Lags of 150 to 60 bpm include a multiple of any faster period.
            correlation = max(np.vdot(x[:, lag:], x[:, :-lag]) for lag in range(40, 100))
            if (correlation < 0.6 * np.vdot(x, x)) == (labels[0] == VT):
                labels |= VT | VF


def _load_annotated(header: Path) -> Iterator[tuple[str, Example]]:
    ecg, dataset = read(header), header.parent.name
    example = _build_example(ecg, UNKNOWN)
    for start, stop, rhythm in ventricular.read_rhythm_spans(header, ecg):
        # CUDB leaves VT unmarked, and MIT-BIH's is often near 100 bpm.
        default = OTHER | ARTEFACT | ASYSTOLE if dataset == "cudb" else OTHER
        label = _RHYTHM_LABELS.get(rhythm, default)
        if dataset == "mitdb" and label == VT and stop - start > 10:
            label |= OTHER
        example.labels[round(start * FS) : round(stop * FS)] = label
        if dataset == "cudb" and label != VF:
            example.labels[round(max(start, stop - 15) * FS) : round(stop * FS)] = UNKNOWN
    marks = example.labels[example.anchors]
    if dataset != "mitdb":
        _relax_ventricular_labels(example)
    sources = {
        "vt": marks == VT,
        "vf": marks == VF,
        "asystole": marks == ASYSTOLE,
        "holter": marks & (VT | VF | OTHER) == OTHER,
    }
    for source, is_anchor in sources.items():
        if is_anchor.sum() >= 3:
            yield source, example._replace(anchors=example.anchors[is_anchor])


def _load_alarm(header: Path) -> tuple[str, Example]:
    """A true alarm has VT somewhere in its last seconds, so it has no frame labels."""
    if ventricular.is_true_alarm(header):
        example = _build_example(read(header), UNKNOWN)
        return "true-alarm", example._replace(anchors=example.anchors[-1:] + 10 * FS)
    return "false-alarm", _build_example(read(header), OTHER | ARTEFACT)


def load_monitor_examples(data: Path, *splits: str) -> dict[str, list[Example]]:
    """The examples of VFDB, CUDB and CinC 2015 by source."""
    examples = defaultdict(list)
    for dataset in ("vfdb", "cudb"):
        for header in ventricular.list_headers(data / dataset, *splits):
            for source, example in _load_annotated(header):
                examples[source].append(example)
    for source, example in map(_load_alarm, ventricular.list_headers(data / "cinc2015", *splits)):
        examples[source].append(example)
    return examples


def _extract_templates(ecg: Ecg) -> Iterator[BeatTemplates]:
    beats = delineate(ecg, network=segmenter.load_network())
    signal = preprocess_signal(ecg.signal, ecg.fs)
    width = np.where(np.isnan(beats.t_off), np.nan, beats.qrs_off - beats.qrs_on)
    groups = (~beats.typical & (width > 0.13), beats.typical & (width < 0.11))
    if all(group.any() for group in groups):
        raw = resample(ecg.signal, ecg.fs, FS)
        spans = [(beats.qrs_on[group][0] - 0.02, beats.t_off[group][0]) for group in groups]
        waves = [raw[:, max(round(a * FS), 0) : round(b * FS)] for a, b in spans]
        yield BeatTemplates(
            signal, *(w - np.linspace(w[:, 0], w[:, -1], w.shape[1], axis=1) for w in waves)
        )


def load_negative_examples(
    data: Path, record_count: int
) -> tuple[dict[str, list[Example]], list[BeatTemplates]]:
    """Training records without VT or VF; about `record_count` per label and dataset."""
    examples, templates = defaultdict(list), []
    for name in DATASETS:
        table = load_split_table(data, name, "train")
        is_aberrant = table.filter(_WIDE_LABELS).any(axis=1) & table.filter(_FAST_LABELS).any(
            axis=1
        )
        # Left bundle branch block is the one that imitates VT, so it fills the quota first.
        aberrant = table[is_aberrant].sort_values("CLBBB", ascending=False, kind="stable")
        examples["aberrant"] += [
            _build_example(read(path), OTHER) for path in aberrant["path"][:record_count]
        ]
        for label in (*_CONFUSABLE_LABELS, "PVC", None):
            if label is not None and label not in table:
                continue
            rows = table[table[label]][:record_count] if label else table[: 4 * record_count]
            for ecg in map(read, rows["path"]):
                if label == "PVC":
                    templates += _extract_templates(ecg.select(INDEPENDENT))
                else:
                    examples["confusable" if label else "resting"].append(
                        _build_example(ecg, OTHER)
                    )
    handheld = cinc2017.read_record_table(data / "cinc2017").query("part == 'train'")
    for label, rows in handheld.groupby("label"):
        allowed = OTHER | ARTEFACT if label == "NOISY" else OTHER
        ecgs = map(read, rows["path"][: 5 * record_count])
        examples["handheld"] += [_build_example(ecg, allowed) for ecg in ecgs]
    for number in sorted(set(mitdb.DS1) - set(_HELD_OUT_MITDB))[:record_count]:
        for source, example in _load_annotated(data / "mitdb" / f"{number}.hea"):
            examples[source].append(example)
    return examples, templates
