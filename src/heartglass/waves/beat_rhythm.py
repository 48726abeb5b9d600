"""Per-beat atrial rhythm, from the RR intervals and atrial activity of neighbouring beats."""

from functools import cache
from importlib.resources import files
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from heartglass.ecg.filters import compute_moving_average, interpolate_samples
from heartglass.runtime import Network, OnnxNetwork
from heartglass.waves.beat_classes import BeatFeatures, split_template_groups
from heartglass.waves.detector import FS

# The logit of AF or flutter; of flutter, given one of the two; of a supraventricular ectopic beat,
# given neither; and of a non-conducted sinus P wave after the beat.
OUTPUTS = ("atrial", "flutter", "supraventricular", "block")
# From the P wave to where a non-conducted one would be, at half of `FS`.
WAVE_OFFSETS = np.arange(-40, 88, 2)
SCALAR_COUNT = 52
CONTEXT_BEATS = 31
_QRST_OFFSETS = np.arange(-6, 52)
_MIN_ST_T_S, _P_TO_R_S = 0.2, 0.24
_TYPICAL_CORRELATION = 0.9
_BEFORE_QRS = (WAVE_OFFSETS >= -34) & (WAVE_OFFSETS <= -8)
_TREND_BASIS = np.linalg.qr(np.vander(WAVE_OFFSETS[_BEFORE_QRS], 2).astype(np.float32))[0]
# The quantile of the RR intervals above which a beat counts for the late P-wave template.
_LATE_QUANTILE, _MIN_LATE_BEATS = 0.87, 3
# At half of `FS`: up to two flutter cycles.
_LAGS, _AUTOCORRELATION_BEATS = (0, *range(3, 31)), 5
# At `FS`. The error is the RMS difference of two P waves, as a fraction of the sinus one's RMS.
_P_OFFSETS, _MAX_PR_SHIFT, _MAX_P_WAVE_ERROR = np.arange(-37, -7), 7, 0.4
_MIN_SLOW_RR_S, _FREQUENT_FRACTION, _SINUS_LOGIT = 0.65, 0.1, -3.0
_MIN_RR_S, _MAX_RR_S = 0.2, 3.5
_MIN_P_MV, _MAX_ATRIAL_MV = 0.002, 0.15
_LINEAR_UP_TO_MV, _RESIDUAL_LINEAR_UP_TO_MV = 0.08, 0.04


@cache
def load_network() -> Network:
    return OnnxNetwork(files("heartglass.waves").joinpath("beat_rhythm.onnx").read_bytes())


def build_network_input(
    signal: np.ndarray,
    beat_features: BeatFeatures,
    times: np.ndarray,
    is_atrial: np.ndarray | None = None,
) -> np.ndarray:
    """(leads, features, beats): the waveform, the same without QRST complexes, and the scalars.

    Beats that `is_atrial` marks as AF or flutter are left out of the P-wave templates.
    """
    smoothed = ndimage.convolve1d(signal, [0.25, 0.5, 0.25])
    rr = np.clip(np.diff(times), _MIN_RR_S, _MAX_RR_S)
    # A longer interval is signal loss or asystole, and would make its neighbours look premature.
    rr[rr == _MAX_RR_S] = np.median(rr)
    rr = np.r_[np.median(rr), rr, np.median(rr)]
    residual = _cancel_qrst(smoothed, times, rr[1:], beat_features.compute_correlation())
    waves, atrial_waves = (_extract_windows(x, times, WAVE_OFFSETS) for x in (smoothed, residual))
    scalars = [
        *_compute_timing(np.log(rr)),
        *_compare_p_waves(atrial_waves[..., _BEFORE_QRS], rr[:-1], is_atrial),
        *_compute_autocorrelation(residual, times),
        beat_features.compute_distance(),
    ]
    columns = [
        np.arcsinh(waves / _LINEAR_UP_TO_MV),
        np.arcsinh(atrial_waves / _RESIDUAL_LINEAR_UP_TO_MV),
        np.stack(np.broadcast_arrays(*scalars), axis=2),
    ]
    return np.concatenate(columns, axis=2, dtype=np.float32).swapaxes(1, 2)


def _extract_windows(signal: np.ndarray, times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    positions = (times[:, None] * FS + offsets).ravel()
    return interpolate_samples(signal, positions).reshape(len(signal), len(times), -1)


def _cancel_qrst(
    signal: np.ndarray, times: np.ndarray, rr_after: np.ndarray, correlations: np.ndarray
) -> np.ndarray:
    """Subtract the median QRST complex from each beat, which uncovers P waves inside T waves."""
    complexes, groups = _extract_windows(signal, times, _QRST_OFFSETS), split_template_groups(times)
    templates = np.zeros((len(signal), len(groups), len(_QRST_OFFSETS)), np.float32)
    template_starts = np.empty(len(times))
    for index, group in enumerate(groups):
        template_starts[group] = index * len(_QRST_OFFSETS)
        limit = min(_TYPICAL_CORRELATION, np.median(correlations[group]))
        typical = group[correlations[group] >= limit]
        # No premature P wave distorts the T wave of a beat before a long interval.
        typical = typical[rr_after[typical] >= np.median(rr_after[typical])]
        stop_s = max(np.median(rr_after[typical]) - _P_TO_R_S, _MIN_ST_T_S)
        length = np.searchsorted(_QRST_OFFSETS, stop_s * FS)
        median = np.median(complexes[:, typical, :length], axis=1)
        trend = np.linspace(median[:, 0], median[:, -1], length, axis=1)
        templates[:, index, :length] = median - trend
    samples, onsets = np.arange(signal.shape[1]), times * FS + _QRST_OFFSETS[0]
    beat_index = np.maximum(np.searchsorted(onsets, samples) - 1, 0)
    offsets = np.clip(samples - onsets[beat_index], 0, len(_QRST_OFFSETS) - 1)
    positions = template_starts[beat_index] + offsets
    return signal - interpolate_samples(templates.reshape(len(signal), -1), positions)


def _compute_timing(log_rr: np.ndarray) -> list[np.ndarray]:
    """The interval before each beat, and its ratios to adjacent, typical and long intervals."""
    before = log_rr[:-1]
    references = [log_rr[1:], np.roll(before, 1), np.roll(before, 2)]
    references += [
        ndimage.percentile_filter(before, percentile, min(beat_count, len(before)))
        for percentile, beat_count in ((50, 9), (50, 75), (100 * _LATE_QUANTILE, 75))
    ]
    return [2 * before + 0.5, *(np.arcsinh(8 * (before - other)) for other in references)]


def _compare_p_waves(
    segments: np.ndarray, rr_before: np.ndarray, is_atrial: np.ndarray | None
) -> list[np.ndarray]:
    """Amplitudes of, and distances and correlations between, P waves and two templates.

    The median P wave is ectopic if ectopy dominates, and the P wave after the longest intervals is
    absent if those end in escape beats. One of the two is the sinus P wave.
    """
    segments = segments - segments @ _TREND_BASIS @ _TREND_BASIS.T
    previous, second_previous = (np.roll(segments, shift, axis=1) for shift in (1, 2))
    median, late = np.empty((2, *segments.shape), np.float32)
    noise, steps = np.empty(segments.shape[:2]), (segments - previous).std(axis=2)
    for group in split_template_groups(rr_before):
        members = group if is_atrial is None else group[~is_atrial[group]]
        members = members if len(members) >= _MIN_LATE_BEATS else group
        late_count = max(round((1 - _LATE_QUANTILE) * len(members)), _MIN_LATE_BEATS)
        late_beats = members[np.argsort(rr_before[members])[-late_count:]]
        late[:, group] = np.median(segments[:, late_beats], axis=1, keepdims=True)
        median[:, group] = np.median(segments[:, members], axis=1, keepdims=True)
        noise[:, group] = np.quantile(steps[:, members], 0.3, axis=1, keepdims=True)

    def measure_amplitude(waves: np.ndarray) -> np.ndarray:
        return waves.std(axis=2) + _MIN_P_MV

    noise += _MIN_P_MV
    pairs = [(segments, other) for other in (median, late, previous, second_previous)]
    pairs.append((median, late))
    waves = [segments, median, late, *(first - second for first, second in pairs)]
    return [
        np.log(noise) + 4.5,
        np.log(measure_amplitude(segments) / measure_amplitude(median)) * 2,
        *(np.log(measure_amplitude(wave) / noise) for wave in waves),
        *(
            2 * (a * b).mean(axis=2) / (measure_amplitude(a) * measure_amplitude(b)) - 1
            for a, b in pairs
        ),
    ]


def _compute_autocorrelation(residual: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """The log power and the autocorrelation around each beat: flutter is periodic and AF is not."""
    atrial, fs = np.clip(residual[:, ::2], -1, 1), FS / 2
    # Cancellation is least exact in the QRS complex.
    is_valid = np.ones(atrial.shape[1], np.float32)
    is_valid.put(np.round(times[:, None] * fs).astype(int) + np.arange(-2, 4), 0, mode="clip")
    baseline, weights = (compute_moving_average(x, fs, 0.3) for x in (atrial * is_valid, is_valid))
    atrial = is_valid * (atrial - baseline / np.maximum(weights, 0.1))
    atrial = np.clip(atrial, -_MAX_ATRIAL_MV, _MAX_ATRIAL_MV)
    starts = (np.r_[0, times[1:] + times[:-1]] / 2 * fs).astype(int).clip(max=len(is_valid) - 1)
    sums = [np.add.reduceat(atrial * np.roll(atrial, k, axis=1), starts, axis=1) for k in _LAGS]
    power, *products = ndimage.uniform_filter1d(np.stack(sums), _AUTOCORRELATION_BEATS)
    power = np.maximum(power, 0) + fs * _MIN_P_MV**2
    return [np.log(power) / 2 + 2, *(4 * product / power for product in products)]


def predict_rhythm_logits(inputs: np.ndarray, network: Network | None = None) -> np.ndarray:
    """(beats, `OUTPUTS`) from a `build_network_input` array: the mean over all pairs of leads."""
    pairs = [*combinations(range(len(inputs)), 2)] or [(0, 0)]
    # The network pads circularly, which would join the two ends of a recording.
    padded = np.pad(inputs, ((0, 0), (0, 0), (CONTEXT_BEATS, CONTEXT_BEATS)), "reflect")
    outputs = (network or load_network())(padded[np.array(pairs)])
    return outputs[..., CONTEXT_BEATS:-CONTEXT_BEATS].mean(axis=0).T


def classify_rhythm(
    signal: np.ndarray, beat_features: BeatFeatures, times: np.ndarray
) -> np.ndarray:
    """The logits (beats, `OUTPUTS`) of a `preprocess_signal` output."""
    logits = predict_rhythm_logits(build_network_input(signal, beat_features, times))
    is_atrial = logits[:, OUTPUTS.index("atrial")] > 0
    column = OUTPUTS.index("supraventricular")
    if is_atrial.any() and not is_atrial.all():
        # Against templates of AF or flutter beats, a sinus P wave looks ectopic.
        inputs = build_network_input(signal, beat_features, times, is_atrial)
        logits[:, column] = predict_rhythm_logits(inputs)[:, column]
    # Dropped beats make the sinus beats between them look premature. Frequent ectopy at a normal
    # rate must therefore have its own P wave.
    is_ectopic, is_slow = logits[:, column] > -1, np.diff(times, prepend=np.nan) > _MIN_SLOW_RR_S
    for group in split_template_groups(times):
        members = group[is_slow[group] & ~is_atrial[group]]
        ectopic, sinus = members[is_ectopic[members]], members[~is_ectopic[members]]
        is_frequent = len(ectopic) >= max(_FREQUENT_FRACTION * len(members), _MIN_LATE_BEATS)
        if is_frequent and len(sinus) and _has_sinus_p_wave(signal, times[ectopic], times[sinus]):
            logits[ectopic, column] = _SINUS_LOGIT
    return logits


def _has_sinus_p_wave(signal: np.ndarray, times: np.ndarray, sinus_times: np.ndarray) -> bool:
    """Whether the median P wave at `times` is that at `sinus_times`, at the same or a longer PR."""
    sinus, candidate = (
        np.median(_extract_windows(signal, t, _P_OFFSETS), axis=1) for t in (sinus_times, times)
    )
    shifted = sliding_window_view(candidate, len(_P_OFFSETS) - _MAX_PR_SHIFT, axis=1)
    expected = sinus[:, None, _MAX_PR_SHIFT:]
    basis = np.linalg.qr(np.vander(_P_OFFSETS[_MAX_PR_SHIFT:], 2))[0]
    error, power = (
        ((x - x @ basis @ basis.T) ** 2).sum(axis=(0, 2)).min()
        for x in (shifted - expected, expected)
    )
    return bool(error < _MAX_P_WAVE_ERROR**2 * power)
