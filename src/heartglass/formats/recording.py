"""Reader output (`RawRecording`, with None for unspecified fields) and lazy sample access."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.record import compute_crop_indices

MAX_AGE_YEARS = 125  # Some files use 300 or 999 as a sentinel for an unknown age.
_PLACEHOLDER_BIRTH_DATE = date(1900, 1, 1)  # De-identification tools write this date or earlier.


@dataclass(frozen=True)
class LazySamples:
    """Samples that are read from disk when sliced. `read` takes start and stop indices."""

    length: int
    read: Callable[[int, int], np.ndarray]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, window: slice) -> np.ndarray:
        start, stop, _ = window.indices(self.length)
        return self.read(start, stop) if start < stop else np.empty(0, np.float32)


Samples = np.ndarray | LazySamples


def make_lazy_signals(
    frame_count: int, samples_per_frame: list[int], decode: Callable[[int, int], list[np.ndarray]]
) -> list[LazySamples]:
    """Lazy views of interleaved signals. `decode(start, stop)` decodes a frame range of all."""
    # One `decode` call serves all signals; each entry is removed when it is read.
    cache: dict[tuple[int, int, int], np.ndarray] = {}

    def read_slice(row: int, start: int, stop: int) -> np.ndarray:
        count = samples_per_frame[row]
        first, last = start // count, -(-stop // count)
        if (row, first, last) not in cache:
            cache.clear()
            cache.update({(k, first, last): x for k, x in enumerate(decode(first, last))})
        return cache.pop((row, first, last))[start - first * count : stop - first * count]

    return [
        LazySamples(frame_count * count, partial(read_slice, row))
        for row, count in enumerate(samples_per_frame)
    ]


def compute_age(birth_date: date | None, recording_date: date | None) -> int | None:
    """The age in whole years, because a finer value would reveal the birth date."""
    if birth_date is None or recording_date is None or birth_date <= _PLACEHOLDER_BIRTH_DATE:
        return None
    return (
        recording_date.year
        - birth_date.year
        - ((recording_date.month, recording_date.day) < (birth_date.month, birth_date.day))
    )


@dataclass(frozen=True)
class RawChannel:
    name: str | None
    values: Samples  # in `unit`, NaN in gaps
    fs: float | None
    unit: str | None
    # A parse error, raised only if this channel is selected as a lead.
    error: str | None = None
    # The file's own mark on an unusable lead, such as "off". Its samples become NaN.
    fault: str | None = None
    # The time of the first sample, from any origin. `align_channels` applies it.
    start_s: float = 0


@dataclass(frozen=True, repr=False)
class PatientIdentifiers:
    """The patient's name and ID as a file states them. The repr shows neither."""

    name: str | None = None
    patient_id: str | None = None


def make_identifiers(patient_id: str | None, *name_parts: str | None) -> PatientIdentifiers:
    """`name_parts` begins with the family name."""
    name = ", ".join(filter(None, (" ".join((part or "").split()) for part in name_parts)))
    return PatientIdentifiers(name or None, (patient_id or "").strip() or None)


def parse_iso_time(text: str) -> datetime | None:
    """None if `text` is not an ISO 8601 date with a time of day."""
    with suppress(ValueError):
        return datetime.fromisoformat(text) if len(text) > len("2000-01-01") else None
    return None


@dataclass(frozen=True)
class RawRecording:
    channels: list[RawChannel]
    age: float | None = None
    sex: str | None = None
    # The device's measurements, keyed as in `Ecg.device`. Invalid values are dropped later.
    device: Mapping[str, float | None] = field(default_factory=dict)
    recorded_at: datetime | None = None
    identifiers: PatientIdentifiers = PatientIdentifiers()
    # True if the rate was estimated from a logger's clock, in which case `fs` replaces it.
    is_rate_estimated: bool = False
    # Used in the error message if the sampling rate or the unit is unspecified.
    missing_rate_reason: str = "the file gives no sampling rate"
    missing_unit_reason: str = "the file does not give the signal's unit"


@dataclass(frozen=True)
class EcgStream:
    """A long recording that is read in segments.

    `template` has the sampling rate, leads, age and sex. `read(start, stop)` returns mV.
    """

    template: Ecg
    samples: int
    read: Callable[[int, int], np.ndarray]

    @classmethod
    def from_ecg(cls, ecg: Ecg) -> EcgStream:
        return cls(ecg, ecg.samples, lambda start, stop: ecg.signal[:, start:stop])

    @property
    def seconds(self) -> float:
        return self.samples / self.template.fs

    def crop(self, start_s: float, stop_s: float) -> Ecg:
        start, stop = compute_crop_indices(start_s, stop_s, self.template.fs, self.samples)
        return self.template.with_signal(self.read(start, stop), start_s=start / self.template.fs)
