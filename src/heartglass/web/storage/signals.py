"""The stored form of an ECG, and the comparison that recognises a copy in another format."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import select_independent_leads

# Covers rounding to 1 µV. A hash of rounded samples differs between formats at every tie.
TOLERANCE_MV = 0.0006


class Signature(NamedTuple):
    """Indexed values that limit the search for copies to a few candidates."""

    layout: str
    maximum: float
    minimum: float


def encode_ecg(ecg: Ecg) -> dict[str, Any]:
    """Return the columns of `signals`."""
    metadata = {key: getattr(ecg, key) for key in ("fs", "leads", "age", "sex", "device")}
    return {"facts": metadata, "samples": zlib.compress(ecg.signal.astype("<f4").tobytes(), 1)}


def decode_ecg(samples: bytes, metadata: dict[str, Any]) -> Ecg:
    signal = np.frombuffer(zlib.decompress(samples), "<f4")
    return Ecg(signal.reshape(len(metadata["leads"]), -1), **metadata)


def _select_independent_signal(ecg: Ecg) -> np.ndarray:
    """One format may store the derived limb leads, rounded, and another omit them."""
    return np.nan_to_num(ecg.select(sorted(select_independent_leads(ecg.leads))).signal)


def compute_signature(ecg: Ecg) -> Signature:
    signal = _select_independent_signal(ecg)
    layout = repr((round(ecg.fs), ecg.samples, sorted(select_independent_leads(ecg.leads))))
    return Signature(layout, float(signal.max()), float(signal.min()))


def is_same_recording(first: Ecg, second: Ecg) -> bool:
    """Compare ECGs with the same `Signature.layout`. A missing age or sex matches any."""
    ages = {int(ecg.age) for ecg in (first, second) if ecg.age is not None}
    sexes = {first.sex, second.sex} - {None}
    difference = np.abs(_select_independent_signal(first) - _select_independent_signal(second))
    return len(ages) < 2 and len(sexes) < 2 and bool(difference.max() <= TOLERANCE_MV)
