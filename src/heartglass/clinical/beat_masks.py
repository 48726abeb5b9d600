"""The part of the validity mask that needs beats: noisy or clipped leads, and obscured beats."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from heartglass.arrays import compute_median, compute_valid_quantile, get_unit_grid, pad_samples
from heartglass.conditioning import ConditionedEcg, ProblemKind, QualityProblem
from heartglass.conditioning.limb_leads import extend_to_derived_leads
from heartglass.conditioning.pipeline import apply_masks
from heartglass.conditioning.problems import describe_masks, format_leads, select_leads
from heartglass.conditioning.runs import iter_runs
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, smooth_triangular
from heartglass.waves import ventricular
from heartglass.waves.beats import Beats
from heartglass.waves.delineation import measure_gap_s
from heartglass.waves.median import sample_isoelectric_line
from heartglass.waves.ventricular import RhythmClass

_MAX_NOISE_MV, _MAX_NOISE_TO_QRS = 0.15, 0.15
_MIN_CLIPPING_MV, _MIN_CLIPPED_RUNS, _MIN_CLIPPED_S = 0.15, 4, 0.012
# An RR interval this much longer than the median may hold a beat that an artefact covers.
_LONG_RR_RATIO, _MIN_SWING_TO_QRS = 1.45, 0.5
_MAX_VENTRICULAR_PROBABILITY = 0.3
_ADJECTIVES = {ProblemKind.CLIPPED: "clipped", ProblemKind.NOISY: "very noisy"}


def refine_mask(conditioned: ConditionedEcg, beats: Beats) -> ConditionedEcg:
    """Extend the mask of `conditioned`. A lasting fault in most leads is blocking, not masked."""
    ecg, problems = conditioned.ecg, list(conditioned.problems)
    if not beats.is_reliable or np.isnan(qrs_mv := _measure_qrs_mv(ecg, beats)).all():
        return conditioned
    limit = np.maximum(_MAX_NOISE_MV, _MAX_NOISE_TO_QRS * np.fmax(qrs_mv, compute_median(qrs_mv)))
    noise = _estimate_noise_mv(ecg, beats) / limit[:, None]
    is_clipped = _find_clipped_leads(ecg)
    obscured = _find_obscured_intervals(ecg, beats, qrs_mv)
    if not ((noise > 1).any() or is_clipped.any() or obscured.any()):
        return conditioned
    is_noisy = (compute_valid_quantile(noise, 0.5) > 1) & ~is_clipped
    is_spoiled = is_noisy | is_clipped
    # The upper quartile detects a burst over several beats and ignores a single outlier.
    has_burst = (compute_valid_quantile(noise, 0.75) > 1) & ~is_spoiled
    artefacts = _mask_bursts(ecg, beats, (noise > 1) & has_burst[:, None])
    masks = {ProblemKind.ARTEFACT: artefacts | obscured}
    can_mask = _can_mask_leads(ecg, is_spoiled, np.isfinite(qrs_mv))
    for kind, affected in ((ProblemKind.CLIPPED, is_clipped), (ProblemKind.NOISY, is_noisy)):
        if can_mask:
            masks[kind] = np.repeat(affected[:, None], ecg.samples, axis=1)
        elif leads := select_leads(ecg, affected):
            text = f"The trace is {_ADJECTIVES[kind]} in {format_leads(leads, ecg)}."
            problems.append(QualityProblem(kind, text, leads))
    if masks := {kind: mask for kind, mask in masks.items() if mask.any()}:
        for mask in masks.values():
            extend_to_derived_leads(ecg, mask)
            mask &= np.isfinite(ecg.signal).any(axis=1, keepdims=True)
        problems += describe_masks(ecg, masks)
        ecg = replace(ecg, signal=apply_masks(ecg.signal, masks))
    return replace(conditioned, ecg=ecg, problems=tuple(problems))


def _can_mask_leads(ecg: Ecg, is_spoiled: np.ndarray, is_valid: np.ndarray) -> bool:
    """Whether at most half of the valid leads are spoiled, and one is independent of those."""
    mask = np.repeat(is_spoiled[:, None], ecg.samples, axis=1)
    extend_to_derived_leads(ecg, mask)
    return bool(2 * is_spoiled.sum() <= is_valid.sum() and (is_valid & ~mask.all(axis=1)).any())


def _mask_bursts(ecg: Ecg, beats: Beats, is_noisy: np.ndarray) -> np.ndarray:
    """A (leads, samples) mask of the cycles that `is_noisy` (leads, typical beats) marks."""
    mask, peaks = np.zeros(ecg.signal.shape, bool), beats.r_peak[beats.typical]
    # Atypical beats beside a noisy one are probably part of the artefact, and are included.
    starts_s = np.append(0, np.fmax(beats.t_off, beats.qrs_off)[beats.typical] + 0.05)
    stops_s = np.append(np.fmin(beats.p_on, beats.qrs_on)[beats.typical] - 0.05, ecg.seconds)
    may_be_ventricular = cache(partial(_may_be_ventricular, ecg))
    for row, first, stop in iter_runs(is_noisy):
        start_s, stop_s = min(starts_s[first], peaks[first]), max(stops_s[stop], peaks[stop - 1])
        if not may_be_ventricular(start_s, stop_s):
            mask[row, round(start_s * ecg.fs) : round(stop_s * ecg.fs)] = True
    return mask


def _measure_qrs_mv(ecg: Ecg, beats: Beats) -> np.ndarray:
    """Each lead's median peak-to-peak QRS amplitude; NaN if it has no valid beat."""
    onsets, ends = beats.qrs_on[beats.typical], beats.qrs_off[beats.typical]
    times = onsets + (ends - onsets) * get_unit_grid(24)[:, None]
    samples = ecg.signal.take((times * ecg.fs).astype(int), axis=1, mode="clip")
    return compute_valid_quantile(samples.max(axis=1) - samples.min(axis=1), 0.5)


def _find_clipped_leads(ecg: Ecg) -> np.ndarray:
    """Whether each lead has repeated plateaus at an extreme that is far from its median."""
    signal, clipped = ecg.signal, np.zeros(len(ecg.leads), bool)
    for reduce in (np.fmax.reduce, np.fmin.reduce):
        extreme = reduce(signal, axis=1)
        saturated = signal == extreme[:, None]
        for row in range(len(signal)):
            if np.count_nonzero(saturated[row]) <= _MIN_CLIPPED_RUNS:
                continue
            run_count = np.count_nonzero(saturated[row, 1:] & ~saturated[row, :-1])
            clipped[row] |= (
                run_count >= _MIN_CLIPPED_RUNS
                and saturated[row].sum() >= run_count * max(_MIN_CLIPPED_S * ecg.fs, 1.8)
                and abs(extreme[row] - np.nanmedian(signal[row])) > _MIN_CLIPPING_MV
            )
    return clipped


def _estimate_noise_mv(ecg: Ecg, beats: Beats) -> np.ndarray:
    """The RMS residual (leads, typical beats) of each beat about the median beat.

    The QRS is excluded, because a small alignment error would give a large residual there.
    """
    rr_s = compute_median(beats.r_peak[1:] - beats.r_peak[:-1])
    before = 0.02 + (min(0.2, 0.2 * rr_s) - 0.02) * get_unit_grid(12)
    after = 0.03 + (min(0.35, 0.4 * rr_s) - 0.03) * get_unit_grid(24)
    before = beats.qrs_on[beats.typical, None] - before
    times = np.concatenate([before, beats.qrs_off[beats.typical, None] + after], axis=1)
    indices = np.minimum(np.maximum(times * ecg.fs, 0), ecg.samples - 1).astype(int)
    baseline = sample_isoelectric_line(ecg.signal, ecg.fs, beats, indices)
    samples = ecg.signal.take(indices, axis=1) - (baseline + _sample_wander(ecg, indices)) / 2
    residuals = samples - compute_valid_quantile(samples, 0.5)[:, None]
    # In an irregular rhythm the window can reach the waves of an adjacent beat.
    previous_end = pad_samples(np.fmax(beats.t_off, beats.qrs_off + 0.2)[:-1], 1, 0)
    next_onset = pad_samples(beats.qrs_on[1:], 0, 1, ecg.seconds)[beats.typical, None]
    is_late = (times > previous_end[beats.typical, None]) | (times > before[:, :1])
    weights = (is_late & (times < next_onset)) / np.float32(times.shape[1])
    return np.sqrt(np.vecdot(residuals * residuals, weights))


def _sample_wander(ecg: Ecg, indices: np.ndarray) -> np.ndarray:
    """The baseline wander (leads, *indices.shape). It is slow, so it is computed at about 50 Hz."""
    signal = interpolate_gaps(ecg.signal) if ecg.has_gaps else ecg.signal
    width = max(int(ecg.fs / 50), 1)
    blocks = signal[:, : ecg.samples // width * width].reshape(len(signal), -1, width)
    wander = smooth_triangular(blocks @ np.full(width, 1 / width, "float32"), ecg.fs / width, 0.28)
    return wander.take(indices // width, axis=1, mode="clip")


def _find_obscured_intervals(ecg: Ecg, beats: Beats, qrs_mv: np.ndarray) -> np.ndarray:
    """A (samples,) mask of each long interval without a beat in which every valid lead swings.

    Such an interval is no evidence of a pause. A ventricular arrhythmia is never masked.
    """
    mask = np.zeros(ecg.samples, bool)
    peaks = np.concatenate([[0], beats.r_peak, [ecg.seconds]])
    intervals_s = peaks[1:] - peaks[:-1]
    rr_s = compute_median(intervals_s[1:-1])
    if intervals_s.max() <= _LONG_RR_RATIO * rr_s:
        return mask
    # The swing is measured after the T wave, and the mask starts after the QRS.
    t_end_s = min(0.45, 0.6 * rr_s)
    # A gap already accounts for the beats that it covers or cuts.
    gap_s = measure_gap_s(ecg, peaks[:-1], peaks[1:])
    unexplained_s = intervals_s - np.where(gap_s > 0, np.maximum(gap_s, rr_s), 0)
    for index in np.flatnonzero(unexplained_s > _LONG_RR_RATIO * rr_s):
        start_s, stop_s = peaks[index : index + 2]
        interior = ecg.signal[
            :, round((start_s + t_end_s) * ecg.fs) : round((stop_s - 0.1) * ecg.fs)
        ]
        if not (lag := min(round(0.1 * ecg.fs), interior.shape[1] // 2)):
            continue
        swing = np.fmax.reduce(np.abs(interior[:, lag:] - interior[:, :-lag]), axis=1)
        # The leads with the largest QRS would show a beat most clearly.
        is_large = qrs_mv >= max(np.nanmedian(qrs_mv), 1e-6)
        ratios = swing[is_large] / qrs_mv[is_large]
        if np.fmin.reduce(ratios, initial=np.nan) > _MIN_SWING_TO_QRS and not _may_be_ventricular(
            ecg, start_s, stop_s
        ):
            mask[round((start_s + 0.15) * ecg.fs) : round((stop_s - 0.12) * ecg.fs)] = True
    return mask


def _may_be_ventricular(ecg: Ecg, start_s: float, stop_s: float) -> bool:
    first_s = max(start_s - 4, 0)
    signal = ventricular.preprocess_signal(ecg.crop(first_s, stop_s + 4).signal, ecg.fs)
    frames = np.nan_to_num(ventricular.classify_frames(signal)[[RhythmClass.VT, RhythmClass.VF]])
    first, last = (int((time_s - first_s) / ventricular.FRAME_S) for time_s in (start_s, stop_s))
    return bool(frames[:, first : last + 1].sum(axis=0).max() > _MAX_VENTRICULAR_PROBABILITY)
