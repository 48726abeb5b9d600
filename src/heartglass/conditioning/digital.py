"""Samples that the recorder generated: padding, dropouts, saturation and calibration pulses."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from heartglass.arrays import pad_samples
from heartglass.conditioning.problems import ProblemKind
from heartglass.conditioning.runs import find_runs, has_run, iter_runs

# A quantized TP segment can be constant for several 100 ms in one lead, but not in many at once.
_MIN_CONSTANT_S, _MIN_JOINTLY_CONSTANT_S = 1.2, 0.12
_MIN_SATURATED_S, _MIN_SATURATION_MV = 0.2, 0.5
_PULSE_HEIGHTS_MV, _PULSE_WIDTH_S, _PULSE_EDGE_S = np.array([0.5, 1, 2]), (0.1, 0.6), 0.02
_MAX_PULSE_ERROR = 0.1


def find_generated_samples(
    signal: np.ndarray, fs: float
) -> Iterator[tuple[ProblemKind, np.ndarray]]:
    """Yield a kind and a (leads, samples) mask for each type of generated sample in `signal`."""
    is_constant = signal[:, 1:] == signal[:, :-1]
    is_inactive = (is_constant | np.isnan(signal[:, 1:])).all(axis=0)
    if (pulses := _find_calibration_pulses(signal, fs, is_inactive)).any():
        yield ProblemKind.CALIBRATION, np.tile(pulses, (len(signal), 1))
    masks = defaultdict[ProblemKind, np.ndarray](lambda: np.zeros(signal.shape, bool))
    dropouts = _find_dropouts(signal, fs, is_inactive)
    is_mostly_signal = 2 * sum(stop - start for start, stop in dropouts) < signal.shape[1]
    for start, stop in dropouts:
        is_padding = is_mostly_signal and (start == 0 or stop == signal.shape[1])
        masks[ProblemKind.PADDING if is_padding else ProblemKind.FLAT][:, start:stop] = True
    for row, start, stop in iter_runs(is_constant, _MIN_SATURATED_S * fs):
        if stop - start >= _MIN_CONSTANT_S * fs:
            masks[ProblemKind.FLAT][row, start : stop + 1] = True
        elif _is_extreme(
            signal[row, max(start - round(5 * fs), 0) : stop + round(5 * fs)], signal[row, start]
        ):
            masks[ProblemKind.CLIPPED][row, start : stop + 1] = True
    kinds = (ProblemKind.PADDING, ProblemKind.CLIPPED, ProblemKind.FLAT)
    yield from ((kind, masks[kind]) for kind in kinds if kind in masks)


def _is_extreme(lead: np.ndarray, level: float) -> bool:
    is_extreme = level in (np.fmin.reduce(lead), np.fmax.reduce(lead))
    return is_extreme and bool(abs(level - np.nanmedian(lead)) > _MIN_SATURATION_MV)


def _find_dropouts(signal: np.ndarray, fs: float, is_inactive: np.ndarray) -> list[tuple[int, int]]:
    """The (start, stop) indices of each interval in which every lead is constant."""
    if not has_run(is_inactive, min_length := max(_MIN_JOINTLY_CONSTANT_S * fs, 4)):
        return []
    starts, stops = find_runs(is_inactive, min_length)
    is_long = stops - starts >= _MIN_CONSTANT_S * fs
    levels = signal[:, starts + 1]
    lead_count = np.isfinite(levels).sum(axis=0)
    is_zero = ~np.nan_to_num(levels).any(axis=0)
    is_dropout = (lead_count >= 6) | (is_zero & (stops - starts >= 0.3 * fs))
    # A noise-free synthetic ECG is constant between all of its beats.
    if len(starts) > max(0.4 * signal.shape[1] / fs, 3):
        is_dropout[:] = False
    is_dropout = (is_dropout | is_long) & (lead_count > 0)
    return list(zip(starts[is_dropout].tolist(), (stops[is_dropout] + 1).tolist(), strict=True))


def _find_calibration_pulses(signal: np.ndarray, fs: float, is_inactive: np.ndarray) -> np.ndarray:
    """A (samples,) mask of the rectangular pulses of a standard height that most leads share."""
    mask = np.zeros(signal.shape[1], bool)
    edge = max(round(_PULSE_EDGE_S * fs), 1)
    change = signal[:, edge:] - signal[:, :-edge]
    # A pulse in I and II only is absent from III and inverted in aVR.
    min_leads = 0.6 * np.count_nonzero(np.isfinite(signal[:, :: round(fs / 4) + 1]).any(axis=1))
    rises = find_runs((change > 0.4).sum(axis=0, dtype=np.int16) > min_leads)[1]
    if not len(rises):
        return mask
    falls = find_runs((change < -0.4).sum(axis=0, dtype=np.int16) > min_leads)[0] + edge
    next_falls = pad_samples(falls, 0, 1, len(mask))[falls.searchsorted(rises)]
    widths_s = (next_falls - rises) / fs
    is_candidate = (widths_s >= _PULSE_WIDTH_S[0] - _PULSE_EDGE_S) & (widths_s <= _PULSE_WIDTH_S[1])
    for rise, fall in zip(rises[is_candidate], next_falls[is_candidate], strict=True):
        top = signal[:, rise + edge : fall - edge]
        before, after = signal.take([rise - 2 * edge, fall + 2 * edge], axis=1, mode="clip").T
        height = top[:, 0] - before
        is_standard = (np.abs(height[:, None] / _PULSE_HEIGHTS_MV - 1) < 0.12).any(axis=1)
        error = np.maximum(np.ptp(top, axis=1), np.abs(after - before))
        if (is_standard & (error < _MAX_PULSE_ERROR * height)).sum() > min_leads:
            mask[max(rise - 3 * edge, 0) : fall + 3 * edge] = True
    if mask.any():
        # Include the zero line on either side of a pulse, and the step into it.
        for start, stop in zip(*find_runs(mask | np.append(is_inactive, True)), strict=True):
            if mask[start:stop].any():
                mask[max(start - 1, 0) : stop + 1] = True
    return mask
