"""The preprocessing that a card specifies, from millivolts to the network's input.

`normalize_windows` and `apply_layout` accept both NumPy arrays and torch tensors, so gradients
flow through the same code that `predict` runs.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from heartglass.ecg.filters import remove_baseline, resample
from heartglass.errors import HeartglassError
from heartglass.models.card import Card

_NOTCH_QUALITY = 30
# Far below any recorder's resolution. It stops the z-score from amplifying a constant lead.
_MIN_SD_MV = 1e-4


def check_record(card: Card, samples: int, fs: float) -> None:
    """Raise if `fs` or the duration is outside the card's limits."""
    if fs < card.min_rate_hz:
        raise HeartglassError(
            f"the ECG is sampled at {fs:g} Hz, too slowly for a model that reads {card.fs:g} Hz "
            f"(it accepts {card.min_rate_hz:g} Hz or more). "
            "Check the rate, or set the card's min_fs."
        )
    if samples > round(card.max_duration_s * fs):
        raise HeartglassError(
            f"the ECG lasts {samples / fs:g} s, but the model reads {card.seconds:g} s at a time "
            f"and accepts up to {card.max_duration_s:g} s. "
            "Take a strip with ecg.crop(start_s, stop_s), or set max_seconds on the card."
        )


def apply_card_filters(card: Card, signals: np.ndarray) -> np.ndarray:
    """The card's filters, all linear and zero-phase, on signals at the model's rate."""
    if card.baseline_seconds:
        signals = remove_baseline(signals, card.fs, card.baseline_seconds)
    if not (card.highpass_hz or card.lowpass_hz or card.notch_hz):
        return signals
    # Slow to import, but most likely the implementation that was used in training.
    from scipy import signal

    stages = []
    if cutoffs := [hz for hz in (card.highpass_hz, card.lowpass_hz) if hz]:
        filter_type = (
            "bandpass" if len(cutoffs) == 2 else "highpass" if card.highpass_hz else "lowpass"
        )
        stages.append(
            signal.butter(
                card.filter_order, np.squeeze(cutoffs), filter_type, fs=card.fs, output="sos"
            )
        )
    if card.notch_hz:
        stages.append(signal.tf2sos(*signal.iirnotch(card.notch_hz, _NOTCH_QUALITY, card.fs)))
    for sections in stages:
        too_short_to_pad = signals.shape[-1] <= 3 * (2 * len(sections) + 1)
        signals = signal.sosfiltfilt(sections, signals, padlen=0 if too_short_to_pad else None)
    return signals.astype(np.float32)


def resample_for_card(card: Card, signals: np.ndarray, fs: float) -> np.ndarray:
    step = card.decimation or 1
    return resample(signals, fs, step * card.fs)[..., ::step]


def normalize_windows(card: Card, windows: Any) -> Any:
    """The card's median baseline, clipping, z-score and scaling of (batch, leads, samples)."""
    convert: Any = getattr(windows, "new_tensor", np.float32)
    if card.median_baseline_samples:
        windows = windows - reduce(_filter_median, card.median_baseline_samples, windows)
    if card.clip_min is not None:
        windows = windows.clip(min=convert(card.clip_min).reshape(-1, 1))
    if card.clip_max is not None:
        windows = windows.clip(max=convert(card.clip_max).reshape(-1, 1))
    if card.normalise:
        axes = (-1,) if card.normalise == "per-lead" else (-2, -1)
        centred = windows - windows.mean(axis=axes, keepdims=True)
        variance = (centred**2).mean(axis=axes, keepdims=True)
        windows = centred / (variance + (_MIN_SD_MV / card.millivolts_per_unit) ** 2) ** 0.5
    if card.mean == 0 and card.sd == 1:
        return windows
    return (windows - convert(card.mean).reshape(-1, 1)) / convert(card.sd).reshape(-1, 1)


def build_local_normalizer(card: Card, reference: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """`normalize_windows` for batches that differ from the one-row `reference` in a short span."""
    if card.normalise or not card.median_baseline_samples:
        return partial(normalize_windows, card)
    normalized = normalize_windows(card, reference)
    radius = sum(width // 2 for width in card.median_baseline_samples)

    def normalize(windows: np.ndarray) -> np.ndarray:
        result = np.repeat(normalized, len(windows), axis=0)
        if len(changed := np.flatnonzero((windows != reference).any(axis=(0, 1)))):
            start, stop = max(changed[0] - radius, 0), changed[-1] + radius + 1
            first = max(start - radius, 0)
            crop = normalize_windows(card, windows[..., first : stop + radius])
            result[..., start:stop] = crop[..., start - first : stop - first]
        return result

    return normalize


def _filter_median(windows: Any, width: int) -> Any:
    """A zero-padded running median along the last axis, as in `scipy.signal.medfilt`."""
    padded = _pad_with_zeros(windows, width // 2, width // 2)
    if not isinstance(windows, np.ndarray):
        if windows.requires_grad:
            return padded.unfold(-1, width, 1).median(-1).values
        return windows.new_tensor(_filter_median(windows.cpu().numpy(), width))
    from scipy import ndimage

    # SciPy's fast median takes one dimension only. The padding separates the flattened rows.
    medians = ndimage.median_filter(padded.ravel(), width).reshape(padded.shape)
    return medians[..., width // 2 : -(width // 2)]


def _pad_with_zeros(windows: Any, before: int, after: int) -> Any:
    *rows, samples = windows.shape
    create_zeros = getattr(windows, "new_zeros", None) or partial(np.zeros, dtype=windows.dtype)
    padded = create_zeros((*rows, before + samples + after))
    padded[..., before : before + samples] = windows
    return padded


def compute_padding(card: Card, samples: int) -> tuple[int, int]:
    """The numbers of zeros before and after a window of `samples`."""
    total = card.samples - samples if card.padding else 0
    before = total if card.padding == "start" else total // 2 if card.padding == "both" else 0
    return before, total - before


def apply_layout(card: Card, windows: Any) -> Any:
    """Pad (batch, leads, samples) as the card specifies, and reshape it to the card's layout."""
    if any(padding := compute_padding(card, windows.shape[-1])):
        windows = _pad_with_zeros(windows, *padding)
    sizes = {"1": 1, **dict(zip("NCT", windows.shape, strict=True))}
    if card.layout.find("T") < card.layout.find("C"):
        windows = windows.swapaxes(1, 2)
    return windows.reshape([sizes[axis] for axis in card.layout])
