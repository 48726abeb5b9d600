"""Wave delineation: from a segmenter's probabilities to beat boundaries."""

import numpy as np

from heartglass.arrays import compute_median, get_unit_grid, pad_samples
from heartglass.conditioning import ConditionedEcg, condition_ecg
from heartglass.conditioning.problems import select_leads
from heartglass.conditioning.runs import has_run, iter_runs
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.ecg.leads import LIMB, select_independent_leads
from heartglass.errors import HeartglassError
from heartglass.results import Provenance
from heartglass.runtime import Network
from heartglass.waves import multi_lead_segmenter, segmenter
from heartglass.waves.beats import Beats
from heartglass.waves.morphology import locate_r_peaks
from heartglass.waves.segmenter import WaveProbabilities

MIN_FS_HZ = 50
MAX_SECONDS = 24 * 3600
_MIN_QRS_S, _MIN_P_S, _MIN_ST_T_S = 0.03, 0.04, 0.06
_REFRACTORY_S = 0.17
_MAX_PR_S = 0.6
_TAPER_S, _MAX_Q_TO_T_PEAK_S = 0.08, 0.35
_NORMALIZE_BELOW_MV = 0.01
# The limits of `_is_doubtful`, chosen on development records.
_MIN_CERTAINTIES = {"p": 0.45, "qrs": 0.97, "t": 0.9}
_MAX_USUAL_RR_S, _MAX_MEDIAN_RR_S, _MAX_USUAL_PR_S = 1.6, 1.25, 0.28
# Per beat: the time with a QRS probability of 0.25 to 0.75. Two sharp edges take about 0.02 s.
_MAX_AMBIGUOUS_QRS_S = 0.045
_NO_WAVE = np.full((1, 2), np.nan)


def delineate(ecg: Ecg | ConditionedEcg, *, network: Network | None = None) -> Beats:
    """Find each beat and the boundaries of its waves, in 1 to 12 leads.

    Beats whose QRS is cut by a gap or an end of the record are left out. A complete 12-lead ECG
    takes one pass of the multi-lead segmenter. Any other, and any whose result is doubtful, takes
    a pass of the per-lead segmenter for each lead. `network` replaces both, as a per-lead one.
    """
    conditioned = condition_ecg(ecg)
    ecg = conditioned.ecg
    if ecg.fs < MIN_FS_HZ or not 0.5 <= ecg.seconds <= MAX_SECONDS:
        raise HeartglassError(
            f"`ecg` must last 0.5 s to 24 h, with `fs` at least {MIN_FS_HZ} Hz, for delineation; "
            f"got {ecg.seconds:g} s at {ecg.fs:g} Hz. Check the sampling rate."
        )
    digest = conditioned.source.digest()
    if network is None and (signal := multi_lead_segmenter.select_input_signal(ecg)) is not None:
        waves = multi_lead_segmenter.predict_waves(signal, ecg.fs)
        provenance = Provenance(digest, multi_lead_segmenter.load_network().digest)
        beats = _find_beats(ecg, waves, signal, None, provenance)
        if not _is_doubtful(beats, waves):
            return beats
    network = network or segmenter.load_network()
    return _find_beats(ecg, *_segment_each_lead(ecg, network), Provenance(digest, network.digest))


def _is_doubtful(beats: Beats, waves: WaveProbabilities) -> bool:
    """Whether the multi-lead segmenter is uncertain, or the rhythm is rare in its training set."""
    if len(beats) < 3 or any(beats.certainty[k] < low for k, low in _MIN_CERTAINTIES.items()):
        return True
    edges_s = np.concatenate([[0], beats.r_peak, [len(waves.qrs) / waves.fs]])
    rr_s = edges_s[1:] - edges_s[:-1]
    median_rr_s = compute_median(rr_s[1:-1])
    ambiguous_s = np.count_nonzero(np.abs(waves.qrs - 0.5) < 0.25) / waves.fs
    blocked_p_count = len(beats.p_waves) - np.count_nonzero(np.isfinite(beats.p_on))
    return bool(
        rr_s.max() > _MAX_USUAL_RR_S
        # A slow rate or a long PR may be 2:1 block, with every second P wave inside a T wave.
        or median_rr_s > _MAX_MEDIAN_RR_S
        or compute_median(beats.qrs_on - beats.p_on) > _MAX_USUAL_PR_S
        or ambiguous_s > _MAX_AMBIGUOUS_QRS_S * len(beats)
        # One P wave may precede a QRS that the end of the record cuts.
        or blocked_p_count > 1
        # An unmasked noisy lead makes beats atypical, and only the per-lead weights exclude it.
        or 2 * np.count_nonzero(beats.typical) < len(beats)
        # A run of atypical beats, or a fast and wide rhythm, may be ventricular tachycardia.
        or has_run(~beats.typical, 3)
        or (median_rr_s < 0.5 and compute_median(beats.qrs_off - beats.qrs_on) > 0.12)
    )


def _segment_each_lead(
    ecg: Ecg, network: Network
) -> tuple[WaveProbabilities, np.ndarray, np.ndarray | None]:
    """The fused probabilities, the gap-free leads that count in them, and their validity mask."""
    raw = ecg.signal[_select_rows(ecg)]
    signal = _fill_gaps(raw, ecg.fs)
    # Normalize a record in volts, or with too low a gain, so that its beats are still detected.
    max_range = np.ptp(signal, axis=1).max()
    gain = 1 / max_range if 0 < max_range < _NORMALIZE_BELOW_MV else 1
    logits = segmenter.predict_wave_logits(
        resample(gain * signal, ecg.fs, segmenter.INPUT_FS), network
    )
    output_indices = (np.arange(logits.shape[2]) * ecg.fs / segmenter.OUTPUT_FS).astype(int)
    waves, lead_weights = segmenter.fuse_leads(logits, ~np.isnan(raw[:, output_indices]))
    is_used = lead_weights > 0
    return waves, signal[is_used], np.isfinite(raw[is_used]) if ecg.has_gaps else None


def _find_beats(
    ecg: Ecg,
    waves: WaveProbabilities,
    signal: np.ndarray,
    is_valid: np.ndarray | None,
    provenance: Provenance,
) -> Beats:
    """`signal` and `is_valid` are the leads in which `locate_r_peaks` compares the beats."""
    qrs, qrs_probability = _find_qrs_complexes(waves, ecg)
    p_waves = _find_wave_extents(waves.p, waves.p_rms, waves.fs, _MIN_P_S)
    p_waves = p_waves[_is_recorded(ecg, p_waves)]
    p_on, p_off = _match_p_waves(p_waves, qrs).T
    st_t = _find_wave_extents(waves.st_t, waves.st_t_rms, waves.fs, _MIN_ST_T_S)
    t_off = _match_t_ends(st_t, qrs, ecg)
    r_peak, typical = locate_r_peaks(signal, ecg.fs, qrs, is_valid)
    certainty = {
        "p": _compute_certainty(waves.p, waves.fs, qrs[:, 0] - 0.3, 0.3),
        "qrs": float(qrs_probability.sum()) / max(len(qrs), 1),
        "t": _compute_certainty(waves.st_t, waves.fs, qrs[:, 1] + 0.1, 0.15),
    }
    return Beats(
        p_on, p_off, qrs[:, 0], r_peak, qrs[:, 1], t_off, p_waves, typical, certainty, provenance
    )


def measure_gap_s(ecg: Ecg, starts_s: np.ndarray, stops_s: np.ndarray) -> np.ndarray:
    """The time in each interval that is invalid in every lead, or outside the record."""
    gap_s = np.maximum(-starts_s, 0) + np.maximum(stops_s - ecg.seconds, 0)
    if ecg.has_gaps:
        gaps = np.flatnonzero(np.isnan(ecg.signal).all(axis=0)) / ecg.fs
        gap_s += (np.searchsorted(gaps, stops_s) - np.searchsorted(gaps, starts_s)) / ecg.fs
    return np.asarray(gap_s)


def find_joints(ecg: Ecg) -> np.ndarray:
    """The times that no lead spans: in a gap, or between two columns of a printed layout."""
    is_invalid = np.isnan(ecg.signal)
    return np.flatnonzero((is_invalid[:, 1:] | is_invalid[:, :-1]).all(axis=0)) / ecg.fs


def _is_recorded(ecg: Ecg, waves: np.ndarray) -> np.ndarray:
    """Whether each (onset, end) is clear of the record's ends and of gaps over a few samples."""
    is_inside = (waves[:, 0] > 0) & (waves[:, 1] < ecg.seconds - 0.015)
    if not ecg.has_gaps:
        return np.asarray(is_inside)
    starts, stops = np.clip(waves + np.array([-0.04, 0.04]), 0, ecg.seconds).T
    return np.asarray(is_inside & (measure_gap_s(ecg, starts, stops) < 0.025))


def _select_rows(ecg: Ecg) -> list[int]:
    """The independent leads with a signal, and each derived lead that fills a gap in them."""
    has_signal = np.fmax.reduce(ecg.signal, axis=1) > np.fmin.reduce(ecg.signal, axis=1)
    active = select_leads(ecg, has_signal)
    rows = [ecg.leads.index(lead) for lead in select_independent_leads(active)]
    is_gap = np.isnan(ecg.signal[[row for row in rows if ecg.leads[row] in LIMB]]).any(axis=0)
    fills_gap = has_signal & np.isfinite(ecg.signal[:, is_gap]).any(axis=1)
    return sorted({*rows, *np.flatnonzero(fills_gap).tolist()}) or [0]


def _fill_gaps(signal: np.ndarray, fs: float) -> np.ndarray:
    """Bridge each long gap at the baseline, because the sample beside it may be an R peak."""
    filled, context = interpolate_gaps(signal), round(0.6 * fs)
    for row, start, stop in iter_runs(np.isnan(signal), 0.1 * fs):
        sides = filled[row, max(start - context, 0) : start], filled[row, stop : stop + context]
        levels = [np.median(side) for side in sides if len(side)] or [0]
        line = np.linspace(levels[0], levels[-1], stop - start)
        # Return to the baseline gradually, or a T wave that the gap cuts resembles a QRS.
        taper = np.exp(-((np.arange(stop - start) / (_TAPER_S * fs)) ** 2))
        taper *= np.linspace(1, 0, stop - start)
        filled[row, start:stop] = (
            line
            + (filled[row, start] - levels[0]) * taper * (start > 0)
            + (filled[row, stop - 1] - levels[-1]) * taper[::-1] * (stop < signal.shape[1])
        )
    return filled


def _find_spans(
    probability: np.ndarray, fs: float, min_duration_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (onset, end) in seconds of each run with probability > 0.5, and its maximum."""
    margin = pad_samples(probability, 1, 1) - 0.5
    is_above = margin > 0
    before = (is_above[1:] != is_above[:-1]).nonzero()[0]
    after, left = before + 1, margin[before]
    spans = (before - 1 + left / (left - margin[after])).reshape(-1, 2) / fs
    maxima = np.maximum.reduceat(margin, after)[::2] + 0.5 if len(before) else np.empty(0)
    if not min_duration_s:
        return spans, maxima
    long_enough = spans[:, 1] - spans[:, 0] >= min_duration_s
    return spans[long_enough], maxima[long_enough]


def _find_wave_extents(
    probability: np.ndarray, rms_probability: np.ndarray, fs: float, min_duration_s: float
) -> np.ndarray:
    """Detect waves by mean probability (half of the leads); bound them by RMS (a quarter).

    Clinical intervals run from the earliest onset to the latest end over all leads, and a slow wave
    ends earlier in some leads than in others.
    """
    detected, extents = (
        _find_spans(probability, fs, min_duration_s)[0],
        _find_spans(rms_probability, fs, 0.0)[0],
    )
    indices = extents[:, 1].searchsorted((detected[:, 0] + detected[:, 1]) / 2)
    return extents.take(sorted(set(indices.tolist())), axis=0)


def _find_qrs_complexes(waves: WaveProbabilities, ecg: Ecg) -> tuple[np.ndarray, np.ndarray]:
    """QRS spans. Merge across notches; within the refractory period keep the more probable."""
    complexes: list[list[float]] = []
    spans, maxima = _find_spans(waves.qrs, waves.fs, 0.0)
    for (onset, end), peak in zip(spans.tolist(), maxima.tolist(), strict=True):
        if complexes and onset - complexes[-1][1] < 0.025 and end - complexes[-1][0] < 0.25:
            complexes[-1][1:] = end, max(peak, complexes[-1][2])
        elif not complexes or onset - complexes[-1][0] >= _REFRACTORY_S:
            complexes.append([onset, end, peak])
        elif peak > complexes[-1][2]:
            complexes[-1] = [onset, end, peak]
    table = np.array(complexes).reshape(-1, 3)
    spans, (onsets, ends, peaks) = table[:, :2], table.T
    is_complete = (ends - onsets >= _MIN_QRS_S) & _is_recorded(ecg, spans)
    if ecg.has_gaps:
        # A T wave that a joint cuts can resemble a QRS.
        first, last = np.searchsorted(find_joints(ecg), spans + np.array([-0.06, 0.06])).T
        is_complete &= (first == last) | (np.diff(onsets, prepend=-np.inf) > _MAX_Q_TO_T_PEAK_S)
    return spans[is_complete], peaks[is_complete]


def _match_p_waves(p_waves: np.ndarray, qrs: np.ndarray) -> np.ndarray:
    """For each QRS, the last P wave since the previous beat, or NaN."""
    candidates = np.concatenate([_NO_WAVE, p_waves])
    last = candidates[p_waves[:, 0].searchsorted(qrs[:, 0] - 0.05)]
    previous_end = np.concatenate([[-np.inf], qrs[:, 1]])[:-1]
    is_conducted = (last[:, 0] > previous_end) & (qrs[:, 0] - last[:, 0] <= _MAX_PR_S)
    last[:, 1] = np.minimum(last[:, 1], qrs[:, 0])
    return np.where(is_conducted[:, None], last, np.nan)


def _match_t_ends(st_t: np.ndarray, qrs: np.ndarray, ecg: Ecg) -> np.ndarray:
    """For each QRS, the end of the ST-T span that follows it, or NaN."""
    following = np.concatenate([st_t, _NO_WAVE])[st_t[:, 1].searchsorted(qrs[:, 1] + 0.06)]
    next_onset = np.concatenate([qrs[:, 0], [np.inf]])[1:]
    is_matched = following[:, 0] < np.minimum(qrs[:, 1] + 0.25, next_onset - 0.03)
    ends = np.minimum(following[:, 1], next_onset)
    return np.where(is_matched & (measure_gap_s(ecg, ends - 0.03, ends + 0.03) == 0), ends, np.nan)


def _compute_certainty(
    probability: np.ndarray, fs: float, starts: np.ndarray, window_s: float
) -> float:
    """The mean of |2p - 1| over the windows, where p is a window's maximum probability."""
    if not len(starts):
        return 0.0
    times = starts + window_s * get_unit_grid(24)[:, None]
    maxima = probability.take((times * fs).astype(int), mode="clip").max(axis=0)
    return float(np.abs(2 * maxima - 1).sum()) / len(maxima)
