"""Rate, intervals and axis."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from heartglass.arrays import compute_median
from heartglass.clinical.amplitudes import Amplitudes, measure_amplitudes
from heartglass.clinical.beat_masks import refine_mask
from heartglass.conditioning import ConditionedEcg, condition_ecg
from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB, VECTOR_FROM_I_II, build_derivation_matrix, has_frontal_plane
from heartglass.results import NOT_SERIALIZED, Provenance, Result, to_json_data
from heartglass.waves.beats import Beats
from heartglass.waves.delineation import delineate, find_joints, measure_gap_s
from heartglass.waves.median import MedianBeat, compute_median_beat

# A larger median absolute deviation of PR indicates AV dissociation, and PR is undefined.
_MAX_PR_DEVIATION_MS = 35
_MIN_AXIS_AREA_MV_MS = 1.0
_MAX_GAP_S = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Measurements(Result):
    """Rate in bpm, intervals in ms, axis in degrees; None where not measurable.

    Intervals are medians over the typical beats. `qtc` is Fridericia's. `rr_irregularity` is in
    percent (see `compute_rr_irregularity`). `p_share` is the percentage of typical beats
    preceded by a P wave. `ecg` is the conditioned ECG, and `leads` omits those with no valid beat.
    """

    heart_rate: float | None = None
    pr: float | None = None
    qrs: float | None = None
    qt: float | None = None
    qtc: float | None = None
    qtc_bazett: float | None = None
    axis: float | None = None
    p_duration: float | None = None
    p_share: float | None = None
    rr_irregularity: float | None = None
    leads: dict[str, Amplitudes] = field(default_factory=dict, repr=False)
    provenance: Provenance | None = field(default=None, repr=False)
    ecg: Ecg = field(repr=False, metadata=NOT_SERIALIZED)
    beats: Beats = field(repr=False, metadata=NOT_SERIALIZED)
    median: MedianBeat | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)
    conditioned: ConditionedEcg | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)

    def to_row(self) -> dict[str, float | None]:
        """Every measurement under a flat key, such as "pr" or "st_60_V2"."""
        values = {name: value for name, value in to_json_data(self).items() if name != "provenance"}
        leads = values.pop("leads")
        return values | {f"{k}_{lead}": x for lead in leads for k, x in leads[lead].items()}


def compute_rr_intervals(ecg: Ecg, beats: Beats) -> np.ndarray:
    """RR intervals in seconds; NaN across a signal gap, which may contain beats."""
    rr_s = beats.r_peak[1:] - beats.r_peak[:-1]
    if not ecg.has_gaps or not len(rr_s):
        return rr_s
    is_unknown = measure_gap_s(ecg, beats.r_peak[:-1], beats.r_peak[1:]) > _MAX_GAP_S
    # A QRS can be missed where one column of a printed layout ends and the next starts.
    joints = find_joints(ecg)
    joints = joints[(joints > beats.r_peak[0]) & (joints < beats.r_peak[-1])]
    cycles = np.searchsorted(beats.r_peak, joints) - 1
    distance_s = np.minimum(joints - beats.r_peak[cycles], beats.r_peak[cycles + 1] - joints)
    is_unknown[
        cycles[(distance_s > 0.75 * np.median(rr_s)) & (rr_s[cycles] < 2.5 * np.median(rr_s))]
    ] = True
    return np.where(is_unknown, np.nan, rr_s)


def _compute_median_ms(seconds: np.ndarray) -> float | None:
    """None unless at least half of the beats have the interval."""
    is_common = 2 * np.count_nonzero(np.isnan(seconds)) <= len(seconds) > 0
    return compute_median(seconds) * 1000 if is_common else None


def _compute_pr_ms(pr_s: np.ndarray) -> float | None:
    median_ms = _compute_median_ms(pr_s)
    if median_ms is None or compute_median(np.abs(pr_s * 1000 - median_ms)) > _MAX_PR_DEVIATION_MS:
        return None
    return median_ms


@lru_cache(maxsize=64)
def _build_vector_matrix(leads: tuple[str, ...]) -> np.ndarray:
    """Least squares, because the limb leads of a printed layout come from different beats."""
    return VECTOR_FROM_I_II @ np.linalg.pinv(build_derivation_matrix(["I", "II"], leads))


def compute_frontal_axis(median: MedianBeat) -> float | None:
    """The direction of the QRS's net area in the frontal plane."""
    ecg = median.ecg
    areas = median.slice_interval(median.qrs_on, median.qrs_off).sum(axis=1) * 1000 / ecg.fs
    rows = [row for row, lead in enumerate(ecg.leads) if lead in LIMB and math.isfinite(areas[row])]
    if not has_frontal_plane(leads := tuple(ecg.leads[row] for row in rows)):
        return None
    left, down = (_build_vector_matrix(leads) @ areas[rows]).tolist()
    if math.hypot(left, down) < _MIN_AXIS_AREA_MV_MS:
        return None
    return math.degrees(math.atan2(down, left))


def _compute_mean(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN; None if there are none."""
    valid = values[~np.isnan(values)]
    return float(valid.sum()) / len(valid) if len(valid) else None


def compute_rr_irregularity(rr_s: np.ndarray) -> float | None:
    """The median change from one RR interval to the next, in percent of the mean RR."""
    change_ms = _compute_median_ms(np.abs(rr_s[1:] - rr_s[:-1])) if len(rr_s) >= 3 else None
    mean_s = _compute_mean(rr_s)
    return None if change_ms is None or not mean_s else change_ms / mean_s / 10


def measure(ecg: Ecg | ConditionedEcg, *, beats: Beats | None = None) -> Measurements:
    """Measure an ECG of 1 to 12 leads. `beats` replaces the automatic boundaries."""
    conditioned = condition_ecg(ecg)
    beats = delineate(conditioned) if beats is None else beats
    conditioned = refine_mask(conditioned, beats)
    timing = measure_timing(conditioned.ecg, beats)
    if not len(beats):
        return replace(timing, conditioned=conditioned)
    median = compute_median_beat(conditioned.ecg, beats)
    axis, leads = compute_frontal_axis(median), measure_amplitudes(median)
    return replace(timing, axis=axis, leads=leads, median=median, conditioned=conditioned)


def measure_timing(ecg: Ecg, beats: Beats) -> Measurements:
    """Measure rate and intervals only: no axis, amplitudes or median beat."""
    rr_s = compute_rr_intervals(ecg, beats)
    mean_rr_s = _compute_mean(rr_s)
    typical = beats.typical
    # A gap or an end of the record may truncate a P or T wave.
    is_p_recorded = measure_gap_s(ecg, beats.qrs_on - 0.3, beats.qrs_on) == 0
    is_t_recorded = measure_gap_s(ecg, beats.qrs_off, beats.qrs_off + 0.45) == 0
    with_p = typical & (is_p_recorded | ~np.isnan(beats.p_on))
    with_t = typical & (is_t_recorded | ~np.isnan(beats.t_off))
    qt = _compute_median_ms((beats.t_off - beats.qrs_on)[with_t])
    return Measurements(
        heart_rate=60 / mean_rr_s if mean_rr_s else None,
        pr=_compute_pr_ms((beats.qrs_on - beats.p_on)[with_p]),
        qrs=_compute_median_ms((beats.qrs_off - beats.qrs_on)[typical]),
        qt=qt,
        qtc=qt / mean_rr_s ** (1 / 3) if qt and mean_rr_s else None,
        qtc_bazett=qt / mean_rr_s**0.5 if qt and mean_rr_s else None,
        p_duration=_compute_median_ms((beats.p_off - beats.p_on)[with_p]),
        p_share=_compute_mean(100.0 * ~np.isnan(beats.p_on[with_p])),
        rr_irregularity=compute_rr_irregularity(rr_s),
        provenance=beats.provenance,
        ecg=ecg,
        beats=beats,
    )
