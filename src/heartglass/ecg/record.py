"""The `Ecg` container."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np

from heartglass.ecg import leads as lead_algebra
from heartglass.errors import HeartglassError
from heartglass.results import NOT_SERIALIZED

MILLIVOLTS_PER = {"V": 1e3, "mV": 1.0, "uV": 1e-3, "nV": 1e-6}
MAX_FS_HZ = 100_000
_SEXES = {"m": "male", "male": "male", "f": "female", "female": "female"}


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Ecg:
    """An ECG: `signal` is float32 (leads, samples) in mV, read-only, with NaN in gaps.

    `age` is in years and `sex` is "male" or "female". The patient's name and ID are not stored.
    `recorded_at` is the time of the first sample; outputs omit it unless identifiers are requested.
    `device` holds the recorder's measurements, under the names and in the units of `hg.measure`.
    """

    signal: np.ndarray
    fs: float
    leads: tuple[str, ...]
    age: float | None
    sex: str | None
    device: Mapping[str, float]
    recorded_at: datetime | None = field(metadata=NOT_SERIALIZED)

    def __init__(
        self,
        signal: Any,
        fs: float,
        leads: Sequence[str],
        *,
        age: float | None = None,
        sex: str | None = None,
        device: Mapping[str, float] | None = None,
        recorded_at: datetime | None = None,
    ) -> None:
        if isinstance(leads, set | frozenset) and len(leads) > 1:
            raise HeartglassError(
                "leads is a set, which has no order. Pass a list in the order of the signal's rows."
            )
        lead_names = [leads] if isinstance(leads, str) else leads
        names = tuple(lead_algebra.normalize_lead_name(str(name)) for name in lead_names)
        try:
            samples = _copy_samples(signal)
            fs = float(fs)
            age = None if age is None or math.isnan(float(age)) else float(age)
        except (TypeError, ValueError) as error:
            raise HeartglassError(f"signal, fs and age must be numbers: {error}") from error
        if samples.ndim != 2 or len(samples) != len(names) or samples.size == 0:
            is_transposed = samples.ndim == 2 and samples.shape[1] == len(names)
            raise HeartglassError(
                f"signal must have shape ({len(names)} leads, samples); got {samples.shape}."
                + (" Pass its transpose." if is_transposed else "")
            )
        if len(set(names)) < len(names):
            raise HeartglassError(f"each lead may appear once; got {', '.join(names)}.")
        if not 0 < fs <= MAX_FS_HZ:
            raise HeartglassError(f"fs must be a rate above 0 and up to {MAX_FS_HZ} Hz; got {fs}.")
        if age is not None and age < 0:
            raise HeartglassError(f"age must be in years, 0 or more; got {age}.")
        if sex is not None and str(sex).lower() not in _SEXES:
            raise HeartglassError(f"sex must be 'male', 'female' or None; got {sex!r}.")
        if recorded_at is not None and not isinstance(recorded_at, datetime):
            raise HeartglassError(
                f"recorded_at must be a datetime or None; got {type(recorded_at).__name__}."
            )
        if not (is_finite := np.isfinite(samples)).all():
            samples[~is_finite] = np.nan
        samples.flags.writeable = False
        sex = None if sex is None else _SEXES[str(sex).lower()]
        vars(self).update(signal=samples, fs=fs, leads=names, age=age, sex=sex)
        vars(self).update(device=dict(device or {}), recorded_at=recorded_at)

    def __repr__(self) -> str:
        return f"Ecg({', '.join(self.leads)}; {self.seconds:g} s at {self.fs:g} Hz)"

    @property
    def samples(self) -> int:
        return int(self.signal.shape[1])

    @property
    def seconds(self) -> float:
        return self.samples / self.fs

    @cached_property
    def has_gaps(self) -> bool:
        """Whether any sample is NaN."""
        return bool(np.isnan(self.signal.min()))

    def lead(self, name: str) -> np.ndarray:
        """One lead's samples, derived if it is a limb lead that was not recorded."""
        return self.select([name]).signal[0]

    def select(self, leads: Sequence[str]) -> Ecg:
        """Return `leads` in the given order, deriving limb leads that were not recorded."""
        requested = tuple(lead_algebra.normalize_lead_name(name) for name in leads)
        if requested == self.leads:
            return self
        if set(requested) <= set(self.leads) - {lead_algebra.ANY} and requested:
            indices = [self.leads.index(lead) for lead in requested]
            return replace(self, signal=self.signal[indices], leads=requested)
        matrix = lead_algebra.build_derivation_matrix(self.leads, requested)
        # Row by row, so that a gap in one lead does not spread to the others.
        rows = [row[row != 0] @ self.signal[row != 0] for row in matrix]
        return replace(self, signal=np.stack(rows), leads=requested)

    def completed(self) -> Ecg:
        """The twelve leads in standard order, then any others, if the recording determines them."""
        has_chest = set(lead_algebra.CHEST) <= set(self.leads)
        if not has_chest or not lead_algebra.has_frontal_plane(self.leads):
            return self
        others = [lead for lead in self.leads if lead not in lead_algebra.STANDARD]
        return self.select([*lead_algebra.STANDARD, *others])

    def crop(self, start_s: float, stop_s: float) -> Ecg:
        """The part of the recording between `start_s` and `stop_s`, counted from its start."""
        start, stop = compute_crop_indices(start_s, stop_s, self.fs, self.samples)
        return self.with_signal(self.signal[:, start:stop], start_s=start / self.fs)

    def with_signal(self, signal: np.ndarray, *, start_s: float = 0) -> Ecg:
        """Return a copy with `signal`, which begins at `start_s`. `device` no longer applies."""
        recorded_at = self.recorded_at and self.recorded_at + timedelta(seconds=start_s)
        return replace(self, signal=signal, device={}, recorded_at=recorded_at)

    def digest(self) -> str:
        """SHA-256 of the samples, rate and lead names."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(repr((self.fs, self.leads)).encode())
        digest.update(self.signal.data)
        return digest.hexdigest()


def compute_crop_indices(
    start_s: float, stop_s: float, fs: float, sample_count: int
) -> tuple[int, int]:
    """The sample range of an interval, clipped to the recording. Raises if it is empty."""
    if start_s < stop_s:
        start, stop = (round(min(max(s * fs, 0), sample_count)) for s in (start_s, stop_s))
        if start < stop:
            return start, stop
    raise HeartglassError(
        f"start_s is {start_s:g} and stop_s is {stop_s:g}, which selects no samples. Pass seconds "
        f"from the start, with start_s < stop_s, between 0 and {sample_count / fs:g}."
    )


def _copy_samples(signal: Any) -> np.ndarray:
    """A float32 copy with at least two axes, in which masked samples are NaN."""
    rows = signal if isinstance(signal, list | tuple) else [signal]
    if any(hasattr(row, "mask") and np.ma.isMaskedArray(row) for row in rows):
        signal = np.ma.array(signal, dtype=np.float32).filled(np.nan)
    return np.array(signal, dtype=np.float32, order="C", ndmin=2)
