"""The events of a scan: every named episode, run and pattern, in one table."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import pandas as pd

from heartglass.clinical.red_flags import KINDS, intervals
from heartglass.holter import spans, tables
from heartglass.holter.feature_extraction import WINDOW_S
from heartglass.waves.ventricular import RhythmClass

_MIN_PATTERN_CYCLES = 3
# A shorter interruption of VF, or disagreement about VT, is ignored.
_MAX_INTERRUPTION_S = 1.0
# Of the beats that an event's rate implies. Below this, the detector has missed some.
MIN_DETECTED_FRACTION = 0.85


class EventKind(StrEnum):
    """The values are stored in results."""

    VENTRICULAR_FIBRILLATION = "ventricular-fibrillation"
    VENTRICULAR_TACHYCARDIA = "ventricular-tachycardia"
    PAUSE = "pause"
    AV_BLOCK = "av-block"
    ATRIAL_FIBRILLATION = "atrial-fibrillation"
    ATRIAL_FLUTTER = "atrial-flutter"
    SUPRAVENTRICULAR_TACHYCARDIA = "supraventricular-tachycardia"
    FAST_RATE = "fast-rate"
    SLOW_RATE = "slow-rate"
    IDIOVENTRICULAR_RHYTHM = "idioventricular-rhythm"
    VENTRICULAR_COUPLET = "ventricular-couplet"
    VENTRICULAR_BIGEMINY = "ventricular-bigeminy"
    VENTRICULAR_TRIGEMINY = "ventricular-trigeminy"
    SUPRAVENTRICULAR_RHYTHM = "supraventricular-rhythm"
    SUPRAVENTRICULAR_COUPLET = "supraventricular-couplet"
    SUPRAVENTRICULAR_BIGEMINY = "supraventricular-bigeminy"
    PACING = "pacing"

    @property
    def display_name(self) -> str:
        return _DISPLAY_NAMES.get(self, self.replace("-", " ").capitalize())


_DISPLAY_NAMES = {
    EventKind.VENTRICULAR_FIBRILLATION: "Ventricular fibrillation or flutter",
    EventKind.AV_BLOCK: "Second- or third-degree AV block",
    EventKind.FAST_RATE: "Very fast rate",
    EventKind.SLOW_RATE: "Very slow rate",
    EventKind.SUPRAVENTRICULAR_RHYTHM: "Ectopic atrial or junctional rhythm",
    EventKind.PACING: "Paced rhythm",
}
# The kinds of a run of V or S beats: a couplet, a tachycardia, and a slower run.
_RUN_KINDS = {
    "V": (
        EventKind.VENTRICULAR_COUPLET,
        EventKind.VENTRICULAR_TACHYCARDIA,
        EventKind.IDIOVENTRICULAR_RHYTHM,
    ),
    "S": (
        EventKind.SUPRAVENTRICULAR_COUPLET,
        EventKind.SUPRAVENTRICULAR_TACHYCARDIA,
        EventKind.SUPRAVENTRICULAR_RHYTHM,
    ),
}
# The ectopic class and the number of beats in a cycle.
_PATTERNS = {
    EventKind.VENTRICULAR_BIGEMINY: ("V", 2),
    EventKind.VENTRICULAR_TRIGEMINY: ("V", 3),
    EventKind.SUPRAVENTRICULAR_BIGEMINY: ("S", 2),
}

ATRIAL_KINDS = (EventKind.ATRIAL_FIBRILLATION, EventKind.ATRIAL_FLUTTER)
COUPLET_KINDS = (EventKind.VENTRICULAR_COUPLET, EventKind.SUPRAVENTRICULAR_COUPLET)

KindSpans = dict[EventKind, np.ndarray]


def find_ectopic_events(beats: pd.DataFrame, rhythm_classes: np.ndarray) -> KindSpans:
    """VF, runs, couplets, bigeminy, trigeminy and pacing."""
    times, runs = beats["r_peak"].to_numpy(), tables.build_run_table(beats, min_beats=2)
    found = {kind: times[_find_pattern(beats, *pattern)] for kind, pattern in _PATTERNS.items()}
    for name, (couplet, tachycardia, slow) in _RUN_KINDS.items():
        rows = runs[runs["class"] == name]
        run_spans, is_couplet = rows[["start", "stop"]].to_numpy(), rows["beats"] == 2
        fast, is_fast = _find_fast_parts(beats, run_spans)
        found |= {couplet: run_spans[is_couplet], tachycardia: fast}
        found[slow] = run_spans[~is_couplet & ~is_fast]
    found[EventKind.VENTRICULAR_FIBRILLATION] = spans.merge_spans(
        spans.from_mask(rhythm_classes == RhythmClass.VF), _MAX_INTERRUPTION_S
    )
    # The network also finds VT in which the detector misses beats.
    runs_vt = found[EventKind.VENTRICULAR_TACHYCARDIA]
    network_vt = spans.from_mask(rhythm_classes == RhythmClass.VT)
    covered = spans.measure_overlap(spans.to_mask(runs_vt, len(rhythm_classes)), network_vt)
    is_missed = np.diff(network_vt).ravel() - covered > _MAX_INTERRUPTION_S
    found[EventKind.VENTRICULAR_TACHYCARDIA] = spans.merge_spans(
        np.concatenate([runs_vt, network_vt[is_missed]]), 0
    )
    paced = tables.find_beat_runs(beats, beats["paced"])
    found[EventKind.PACING] = times[paced[np.diff(paced).ravel() + 1 >= tables.MIN_RUN_BEATS]]
    return found


def _find_fast_parts(beats: pd.DataFrame, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The span from the first to the last three beats over 100 bpm, and the `runs` that have one.

    A tachycardia can continue as a slower rhythm, so a run's mean rate would hide it.
    """
    times, count = beats["r_peak"].to_numpy(), tables.MIN_RUN_BEATS - 1
    ends = np.flatnonzero(tables.compute_rolling_rates(beats, count) > intervals.TACHYCARDIA_BPM)
    first = np.searchsorted(times[ends - count], runs[:, 0])
    last = np.searchsorted(times[ends], runs[:, 1], side="right") - 1
    is_fast = last >= first
    return times[np.column_stack([ends[first[is_fast]] - count, ends[last[is_fast]]])], is_fast


def _find_pattern(beats: pd.DataFrame, name: str, cycle_beats: int) -> np.ndarray:
    """The first and last index of each series of class `name` at every `cycle_beats`-th beat."""
    is_ectopic = (beats["class"] == name).to_numpy()
    indices = np.flatnonzero(is_ectopic)
    other_count = np.cumsum(((beats["class"] != "N") | beats["rr"].isna()).to_numpy())
    is_cycle = (np.diff(indices) == cycle_beats) & (np.diff(other_count[indices]) == 1)
    return indices[spans.find_runs(is_cycle, _MIN_PATTERN_CYCLES - 1)]


def find_extreme_rates(beats: pd.DataFrame, found: KindSpans, max_bpm: float) -> KindSpans:
    """The rate rule of a strip, for each window, except where a worse event accounts for it."""
    times = beats["r_peak"].to_numpy()
    windows = spans.from_edges(np.arange(0, times.max(initial=0) + WINDOW_S, WINDOW_S))
    window_rates = tables.compute_mean_rates(beats, windows).round()
    run_rates = tables.compute_rolling_rates(beats, intervals.RUN_BEATS).to_numpy()
    runs = np.column_stack([np.roll(times, intervals.RUN_BEATS), times])
    fast = runs[run_rates > max_bpm + 10], windows[window_rates > max_bpm]
    slow = runs[run_rates < intervals.SLOW_BPM - 2], windows[window_rates < intervals.SLOW_BPM]
    pauses = found[EventKind.PAUSE]
    worse = np.concatenate(
        [
            found[EventKind.VENTRICULAR_TACHYCARDIA],
            found[EventKind.VENTRICULAR_FIBRILLATION],
            pauses[np.diff(pauses).ravel() >= intervals.ASYSTOLE_S],
        ]
    )
    is_worse = spans.to_mask(worse, int(spans.to_ticks(worse).max(initial=0)) + 1)
    extremes = {}
    for kind, candidates in ((EventKind.FAST_RATE, fast), (EventKind.SLOW_RATE, slow)):
        rows = np.concatenate(candidates)
        extremes[kind] = spans.merge_spans(rows[spans.measure_overlap(is_worse, rows) == 0], 0)
    return extremes


def _count_beats(times: pd.Series, rows: np.ndarray) -> np.ndarray:
    return np.diff(np.searchsorted(times, rows + np.array([-0.002, 0.002]))).ravel()


def _correct_for_missed_beats(
    beats: pd.DataFrame, rows: np.ndarray, mean_rates: np.ndarray
) -> np.ndarray:
    """Use the median RR interval where missed beats, frequent in fast VT, lower the mean rate."""
    rates, rr = mean_rates.copy(), beats["rr"]
    for index, (first, stop) in enumerate(np.searchsorted(beats["r_peak"], rows + 0.002)):
        intervals_s = rr.iloc[first:stop].dropna()
        if len(intervals_s) >= intervals.RUN_BEATS:
            median_rate = 60 / intervals_s.median()
            if not rates[index] >= MIN_DETECTED_FRACTION * median_rate:
                rates[index] = round(median_rate, 1)
    return rates


def build_event_table(beats: pd.DataFrame, found: KindSpans) -> pd.DataFrame:
    """A row per event in order of time: `kind`, `name`, its span, `beats` and `heart_rate`."""

    def build_rows() -> Iterator[pd.DataFrame]:
        for kind, rows in found.items():
            table = tables.build_span_table(rows)
            table.insert(0, "kind", kind.value)
            table.insert(1, "name", kind.display_name)
            counts = _count_beats(beats["r_peak"], rows)
            has_rate = kind not in (EventKind.PAUSE, EventKind.VENTRICULAR_FIBRILLATION)
            rates = tables.compute_mean_rates(beats, rows.round(3)) if has_rate else np.nan
            if kind == EventKind.VENTRICULAR_TACHYCARDIA:
                # Where the beat classifier disagrees with the ventricular network, the rhythm may
                # be supraventricular with a bundle branch block.
                confirmed = beats["r_peak"][beats["class"].eq("V") & beats["probability"].notna()]
                table.loc[2 * _count_beats(confirmed, rows) <= counts, "name"] = KINDS[
                    "wide-tachycardia"
                ]
                rates = _correct_for_missed_beats(beats, rows, np.asarray(rates))
            yield table.assign(beats=counts * has_rate, heart_rate=rates)

    return pd.concat(build_rows()).sort_values("start", kind="stable", ignore_index=True)
