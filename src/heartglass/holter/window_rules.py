"""The red-flag rules that need wave boundaries, applied to selected windows.

Delineation costs about 20 times as much as the streaming pass, so it cannot run on every window.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from heartglass.clinical.measurements import measure
from heartglass.clinical.quality import assess_quality
from heartglass.clinical.red_flags import RedFlag, detect_red_flags
from heartglass.clinical.red_flags.av_block import detect_av_block
from heartglass.ecg.leads import select_independent_leads
from heartglass.formats.recording import EcgStream
from heartglass.holter import spans
from heartglass.holter.feature_extraction import WINDOW_S

# A beat is a candidate for AV block above this logit, or in a rhythm with longer RR intervals.
_MIN_BLOCK_LOGIT, _SLOW_RR_S, _SLOW_BEATS = -1.0, 1.45, 5
# Candidates are grouped, and one window confirms each group.
_MAX_GROUP_GAP_S, _MAX_GROUP_S = 5, 60
_BLOCK_WINDOW_S, _WINDOWS_PER_GROUP = 16, 2
_MIN_BLOCK_WINDOWS, _BLOCK_WINDOWS_PER_HOUR = 60, 6
_MIN_MORPHOLOGY_LEADS = 8
MORPHOLOGY_STEP_S = 300
MORPHOLOGY_KINDS = ("st-elevation", "st-depression", "long-qtc")


class BlockSearch(NamedTuple):
    """`unchecked_s` is the duration of the candidates that exceeded the limit of windows."""

    flags: list[RedFlag]
    unchecked_s: float


def find_av_block(
    stream: EcgStream,
    leads: Sequence[str],
    beats: pd.DataFrame,
    logits: np.ndarray,
    excluded: np.ndarray,
) -> BlockSearch:
    """Apply the block rule where the rhythm network or a slow rate suggests block."""
    times, rr_after = beats["r_peak"].to_numpy(), beats["rr"].shift(-1)
    is_slow = rr_after.rolling(_SLOW_BEATS, center=True).min() > _SLOW_RR_S
    is_candidate = ((logits > _MIN_BLOCK_LOGIT) | is_slow) & rr_after.notna()
    candidates = np.flatnonzero(is_candidate & ~spans.sample_mask(excluded, times))
    groups = sorted(_group_candidates(candidates, times), key=lambda group: -logits[group].max())
    budget = max(_MIN_BLOCK_WINDOWS, _BLOCK_WINDOWS_PER_HOUR * stream.seconds / 3600)
    flags, unchecked_s = [], 0.0
    for group in groups:
        start, stop = times[[group[0], group[-1] + 1]].tolist()
        if budget <= 0:
            unchecked_s += stop - start
            continue
        parts = np.array_split(group, _WINDOWS_PER_GROUP if stop - start > WINDOW_S else 1)
        for part in filter(len, parts):
            budget -= 1
            center_s = times[part[logits[part].argmax()]]
            ecg = stream.crop(center_s - _BLOCK_WINDOW_S / 2, center_s + _BLOCK_WINDOW_S / 2)
            if flag := detect_av_block(measure(ecg.select(leads))):
                flags.append(replace(flag, start=start, stop=stop))
                break
    return BlockSearch(_merge_flags(flags, _MAX_GROUP_GAP_S), unchecked_s)


def _group_candidates(candidates: np.ndarray, times: np.ndarray) -> Iterator[np.ndarray]:
    gaps = np.flatnonzero(np.diff(times[candidates]) > _MAX_GROUP_GAP_S) + 1
    for group in filter(len, np.split(candidates, gaps)):
        yield from filter(len, np.array_split(group, np.ptp(times[group]) // _MAX_GROUP_S + 1))


def _merge_flags(flags: list[RedFlag], max_gap_s: float) -> list[RedFlag]:
    """Join consecutive flags of the same name, keeping the first text. Returns them by time."""
    merged: list[RedFlag] = []
    for flag in sorted(flags, key=lambda flag: (flag.name, flag.start)):
        last = merged[-1] if merged else None
        if last and last.name == flag.name and (flag.start or 0) - (last.stop or 0) <= max_gap_s:
            merged[-1] = replace(last, stop=flag.stop, certain=last.certain or flag.certain)
        else:
            merged.append(flag)
    return sorted(merged, key=lambda flag: flag.start or 0)


def has_morphology_leads(stream: EcgStream) -> bool:
    """Whether the recording has the 12 leads for which the ST and QT limits are defined."""
    return len(select_independent_leads(stream.template.leads)) >= _MIN_MORPHOLOGY_LEADS


def find_morphology_flags(stream: EcgStream, excluded: np.ndarray) -> list[RedFlag]:
    """The ST and QTc flags of the first window without `excluded` ticks in each step."""
    if not has_morphology_leads(stream):
        return []
    windows = spans.from_edges(np.arange(0, stream.seconds + 0.01, WINDOW_S))
    windows = windows[spans.measure_overlap(excluded, windows) == 0]
    firsts = np.unique(windows[:, 0] // MORPHOLOGY_STEP_S, return_index=True)[1]
    flags = []
    for start, stop in windows[firsts].tolist():
        measurements = measure(stream.crop(start, stop))
        flags += [
            replace(flag, start=start, stop=stop)
            for flag in detect_red_flags(measurements, assess_quality(measurements))
            if flag.kind in MORPHOLOGY_KINDS
        ]
    return _merge_flags(flags, MORPHOLOGY_STEP_S)
