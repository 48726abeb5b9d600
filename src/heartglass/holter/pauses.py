"""Classification of intervals without beats as pauses or as unreadable signal."""

from collections.abc import Sequence

import numpy as np

from heartglass.conditioning import condition_ecg
from heartglass.formats.recording import EcgStream
from heartglass.holter import spans
from heartglass.holter.feature_extraction import MIN_NOISY_ERROR_RATE, ScanFeatures
from heartglass.waves.detector import FS, preprocess_signal
from heartglass.waves.ventricular import RhythmClass

# A longer interval is not read again. Only the ventricular network can call it asystole.
_MAX_MEASURED_PAUSE_S = 300
_MAX_MISSED_BEAT_GAP_S = 3
_T_WAVE_S, _QRS_S = 0.6, 0.12
_MIN_QRS_MV, _MAX_QRS_FRACTION = 0.1, 0.6
# The detector's error rate above which a window is unreadable. The single-lead model's NOISY label
# only lowers the limit, because it is also positive for some wide-complex tachycardias.
_MAX_ERROR_RATE = 0.15
# The ventricular network's episodes end up to this far from the beats that bound them.
_ASYSTOLE_MARGIN_S = 1.5


def classify_beat_gaps(
    stream: EcgStream, leads: Sequence[str], features: ScanFeatures, pause_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pauses as spans, and a mask of the unreadable ticks.

    Every interval of at least `pause_s` without a beat is in one of the two, or is VF or VT.
    """
    tick_count, windows = len(features.missing), features.windows
    ventricular = features.ventricular
    noisy = windows.error_rate > np.where(
        windows.noisy > 0.5, MIN_NOISY_ERROR_RATE, _MAX_ERROR_RATE
    )
    unreadable = spans.to_mask(spans.from_edges(features.edges)[noisy], tick_count)
    gaps = spans.from_edges(np.concatenate([[0], features.beats.times, [stream.seconds]]))
    gaps = gaps[gaps[:, 1] - gaps[:, 0] >= pause_s]

    is_pause = (gaps[:, 0] > 0) & (gaps[:, 1] < stream.seconds)
    is_pause &= gaps[:, 1] - gaps[:, 0] <= _MAX_MEASURED_PAUSE_S
    is_pause &= spans.measure_overlap(features.missing | ventricular, gaps) == 0
    # Beats in noise may be false, so at least one of the two bounding beats must be readable.
    is_pause &= ~spans.sample_mask(unreadable, gaps).all(axis=1)
    # One missed beat would explain a short pause, if the detector has a candidate in its middle.
    middles = gaps @ [[0.6, 0.4], [0.4, 0.6]]
    has_candidate = np.diff(np.searchsorted(features.doubtful_peaks, middles)).ravel() > 0
    is_pause &= ~has_candidate | (gaps[:, 1] - gaps[:, 0] >= _MAX_MISSED_BEAT_GAP_S)
    is_pause[is_pause] = [_is_pause(stream, leads, *gap) for gap in gaps[is_pause]]
    asystole = _find_asystole(features, gaps[~is_pause], pause_s)
    pauses = np.concatenate([gaps[is_pause], asystole])

    unreadable |= spans.to_mask(gaps, tick_count)
    unreadable &= ~(ventricular | spans.to_mask(pauses, tick_count))
    return pauses[np.argsort(pauses[:, 0])], unreadable | features.missing


def _find_asystole(features: ScanFeatures, gaps: np.ndarray, pause_s: float) -> np.ndarray:
    """The ventricular network's asystole within `gaps`, extended to a nearby end of the gap."""
    mask = features.rhythm_classes == RhythmClass.ASYSTOLE
    rows = []
    for gap in gaps:
        first, last = spans.to_ticks(gap)
        episodes = gap[0] + spans.from_mask(mask[first:last] & ~features.missing[first:last])
        for episode in episodes[episodes[:, 1] - episodes[:, 0] >= pause_s]:
            rows.append(np.where(np.abs(episode - gap) < _ASYSTOLE_MARGIN_S, gap, episode))
    return np.reshape(rows, (-1, 2))


def _is_pause(stream: EcgStream, leads: Sequence[str], first_s: float, second_s: float) -> bool:
    """Whether a lead has a clear QRS at both times, and no comparable deflection between them."""
    start_s = max(first_s - 1, 0)
    ecg = condition_ecg(stream.crop(start_s, second_s + 1).select(leads)).ecg
    filtered = preprocess_signal(ecg.signal, ecg.fs)

    def measure_range(signal: np.ndarray, fs: float, from_s: float, to_s: float) -> np.ndarray:
        start, stop = (round(max(seconds - start_s, 0) * fs) for seconds in (from_s, to_s))
        return np.ptp(signal[:, start:stop], axis=1)

    qrs = np.minimum(
        *(measure_range(filtered, FS, t - _QRS_S, t + _QRS_S) for t in (first_s, second_s))
    )
    between = (first_s + _T_WAVE_S, second_s - 2 * _QRS_S)
    # A lead with a gap has a NaN range, which compares False.
    is_connected = measure_range(ecg.signal, ecg.fs, *between) > 0
    is_low_amplitude = measure_range(filtered, FS, *between) < _MAX_QRS_FRACTION * qrs
    return bool((is_connected & is_low_amplitude & (qrs > _MIN_QRS_MV)).any())
