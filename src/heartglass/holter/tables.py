"""The tables of a scan: beats, spans, ectopic runs, rates and the trend."""

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.special import expit

from heartglass.clinical.red_flags.intervals import ASYSTOLE_S
from heartglass.holter import spans
from heartglass.holter.feature_extraction import WINDOW_S, ScanFeatures
from heartglass.waves.beat_classes import CLASSES
from heartglass.waves.ventricular import RhythmClass

MIN_RUN_BEATS = 3
# The lowest and the highest heart rate are means over this many RR intervals.
EXTREME_RATE_INTERVALS = 4
# The rhythm network underestimates S beats in real recordings. Chosen on the development records.
_ECTOPIC_LOGIT_OFFSET, _MIN_ABERRANT_PROBABILITY = 0.5, 0.75
_MINUTE_TREND_MIN_S = 20 * 60


def build_beat_table(
    features: ScanFeatures, atrial: np.ndarray, unreadable: np.ndarray
) -> pd.DataFrame:
    """`atrial` is the tick mask of AF and flutter."""
    rows, index = features.beats, CLASSES.index
    probabilities = rows.probabilities.copy()
    beatless = unreadable | (features.rhythm_classes == RhythmClass.VF)
    rr = np.diff(rows.times, prepend=np.nan)
    rr[1:][spans.sum_masked_seconds(beatless, rows.times) > 0] = np.nan
    # The shape decides whether a beat is conducted, and the rhythm whether it is then N or S.
    conducted = probabilities[:, index("N")] + probabilities[:, index("S")]
    ectopic = expit(rows.get_logits("supraventricular") + _ECTOPIC_LOGIT_OFFSET)
    # After signal loss, neither the interval nor the P wave is known.
    ectopic[spans.sample_mask(atrial, rows.times) | np.isnan(rr)] = 0
    probabilities[:, index("S")], probabilities[:, index("N")] = conducted * [ectopic, 1 - ectopic]
    classes, probability = probabilities.argmax(axis=1), probabilities.max(axis=1).astype(float)

    # An aberrantly conducted beat has a ventricular shape. Within a run, V is the safe class.
    is_ventricular = classes == index("V")
    in_run = ndimage.binary_opening(is_ventricular, np.ones(MIN_RUN_BEATS))
    is_aberrant = is_ventricular & ~in_run & (ectopic > _MIN_ABERRANT_PROBABILITY)
    classes[is_aberrant], probability[is_aberrant] = index("S"), ectopic[is_aberrant]
    # In sustained VT the template is itself ventricular, so the classifier cannot be relied on.
    in_vt = spans.sample_mask(features.rhythm_classes == RhythmClass.VT, rows.times)
    probability[in_vt & (classes != index("V"))] = np.nan
    classes[in_vt] = index("V")
    # Test both sides: tick rounding can put a beat that bounds an unreadable span inside it.
    is_unreadable = spans.sample_mask(beatless, rows.times - 0.1) & spans.sample_mask(
        beatless, rows.times + 0.1
    )
    is_paced, is_ventricular_paced = features.mark_paced_beats()
    classes[is_paced & (classes == index("S"))] = index("N")
    is_unclassified = is_unreadable | (is_ventricular_paced & ~in_vt)
    classes[is_unclassified], probability[is_unclassified] = index("Q"), np.nan
    columns = {
        "r_peak": rows.times.round(3),
        "class": pd.Categorical.from_codes(classes, CLASSES),
        "probability": probability.round(3),
        "rr": rr.round(3),
        "likeness": rows.likeness.astype(float).round(3),
        "paced": is_paced & ~is_unreadable,
    }
    return pd.DataFrame(columns)


def build_span_table(intervals: np.ndarray) -> pd.DataFrame:
    start, stop = intervals.T
    return pd.DataFrame({"start": start, "stop": stop, "seconds": stop - start}).round(3)


def compute_mean_rates(beats: pd.DataFrame, intervals: np.ndarray) -> np.ndarray:
    """The rate in bpm from the valid RR intervals in each span; NaN if they cover under half."""
    valid = beats[["r_peak", "rr"]].dropna()
    first, last = np.searchsorted(valid["r_peak"], intervals.T, side="right")
    elapsed = np.concatenate([[0], np.cumsum(valid["rr"])])
    covered = elapsed[last] - elapsed[first]
    is_covered = covered >= (intervals[:, 1] - intervals[:, 0]) / 2
    return (60 * (last - first) / np.where(is_covered, covered, np.nan)).round(1)


def compute_rolling_rates(beats: pd.DataFrame, interval_count: int) -> pd.Series:
    """The rate in bpm over the `interval_count` RR intervals up to each beat, asystole excluded."""
    return 60 / beats["rr"].where(beats["rr"] < ASYSTOLE_S).rolling(interval_count).mean()


def find_beat_runs(beats: pd.DataFrame, is_member: pd.Series) -> np.ndarray:
    """The first and last index of each run of members that no unreadable span interrupts."""
    members = is_member.to_numpy()
    continues = members & np.r_[False, members[:-1]][: len(beats)] & beats["rr"].notna().to_numpy()
    is_last = members & ~np.r_[continues[1:], False][: len(beats)]
    return np.column_stack([np.flatnonzero(members & ~continues), np.flatnonzero(is_last)])


def build_run_table(beats: pd.DataFrame, min_beats: int = MIN_RUN_BEATS) -> pd.DataFrame:
    """Runs of at least `min_beats` consecutive V beats or S beats."""
    tables = []
    for name in "VS":
        runs = find_beat_runs(beats, beats["class"] == name)
        runs = runs[runs[:, 1] - runs[:, 0] + 1 >= min_beats]
        table = build_span_table(beats["r_peak"].to_numpy()[runs])
        table["class"], table["beats"] = name, runs[:, 1] - runs[:, 0] + 1
        tables.append(
            table.assign(heart_rate=(60 * (table["beats"] - 1) / table["seconds"]).round(1))
        )
    return pd.concat(tables).sort_values("start", ignore_index=True)


def build_rate_table(beats: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The `start`, `stop` and `heart_rate` of each group of beats that counts for the extremes.

    Runs are included, so that the highest rate is never below that of a reported run.
    """
    rolling = {
        "start": beats["r_peak"].shift(EXTREME_RATE_INTERVALS),
        "stop": beats["r_peak"],
        "heart_rate": compute_rolling_rates(beats, EXTREME_RATE_INTERVALS).round(1),
    }
    return pd.concat([pd.DataFrame(rolling).dropna(), runs[[*rolling]]], ignore_index=True)


def build_period_table(
    beats: pd.DataFrame, masks: dict[str, np.ndarray], edges: np.ndarray
) -> pd.DataFrame:
    """A row per period between `edges`: its rate, ectopic beats, and the seconds of each mask."""
    table = build_span_table(spans.from_edges(edges))
    table["heart_rate"] = compute_mean_rates(beats, spans.from_edges(edges))
    for name, mask in masks.items():
        table[f"{name}_seconds"] = spans.sum_masked_seconds(mask, edges)
    for name in "SV":
        table[name] = np.histogram(beats["r_peak"][beats["class"] == name], edges)[0]
    return table


def compute_trend_edges(seconds: float) -> np.ndarray:
    """One period per minute, or per `WINDOW_S` if the recording is under 20 minutes."""
    step = 60 if seconds >= _MINUTE_TREND_MIN_S else WINDOW_S
    return np.append(np.arange(round(seconds / step)) * step, seconds)
