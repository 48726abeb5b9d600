"""`Scan`, the result of analysing a long recording."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, time
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.clinical.red_flags import RedFlag
from heartglass.ecg import Ecg
from heartglass.files import PathLike
from heartglass.formats.recording import EcgStream
from heartglass.holter.annotations import write_annotations
from heartglass.results import NOT_SERIALIZED, Provenance, Result


@dataclass(frozen=True, eq=False, kw_only=True)
class ScanStrip:
    """An example strip of one event kind, beginning at `start` seconds.

    `beats` has each beat's `weight`, its contribution to the event, which `shading` describes.
    `evidence` has the same weights per sample of `ecg`.
    """

    kind: str
    title: str
    start: float
    reason: str
    shading: str
    beats: pd.DataFrame
    ecg: Ecg = field(repr=False, metadata=NOT_SERIALIZED)
    evidence: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Scan(Result):
    """Times are in seconds from the start of the recording, and rates in bpm.

    `red_flags` and `summary` begin with the worst event. `af_burden` and `flutter_burden` are
    percentages of the readable time, or None if none is readable. `beat_burden` has the "V", "S"
    and "paced" percentages of the readable beats. `heart_rate` has the mean, and the extremes over
    five beats.

    `beats` has `r_peak`, `class` (N, S, V, F or Q) with its `probability`, the `rr` interval before
    it, `likeness` (QRS correlation with the template), `paced` and `af_evidence`. The other tables
    have `start`, `stop` and `seconds`. `open_stream` reads the signal again for full disclosure.
    """

    seconds: float
    fs: float
    leads: tuple[str, ...]
    readable_seconds: float
    af_seconds: float
    af_burden: float | None
    flutter_burden: float | None
    beat_burden: dict[str, float]
    heart_rate: dict[str, float]
    hrv: dict[str, float | None]
    counts: dict[str, int]
    summary: tuple[str, ...]
    notes: tuple[str, ...]
    red_flags: tuple[RedFlag, ...]
    events: pd.DataFrame
    hourly: pd.DataFrame
    episodes: pd.DataFrame
    pauses: pd.DataFrame
    runs: pd.DataFrame
    unreadable: pd.DataFrame
    trend: pd.DataFrame
    strips: tuple[ScanStrip, ...]
    beats: pd.DataFrame
    provenance: Provenance
    recorded_at: datetime | None = field(metadata=NOT_SERIALIZED)
    open_stream: Callable[[], EcgStream] = field(metadata=NOT_SERIALIZED)

    def __repr__(self) -> str:
        return f"Scan({' '.join(self.summary)})"

    @property
    def start_time(self) -> time | None:
        """The time of day of the first sample. Unlike its date, it appears in every output."""
        return self.recorded_at.time() if self.recorded_at else None

    def get_events(self, kind: str) -> pd.DataFrame:
        """The rows of `events` of one `kind`."""
        return self.events[self.events["kind"] == kind]

    def to_annotations(self, path: PathLike) -> Path:
        """Write beats, rhythms and unreadable spans as a WFDB annotation file, as "100.hg"."""
        return write_annotations(
            path,
            beats=self.beats,
            events=self.events,
            unreadable=self.unreadable,
            fs=self.fs,
            seconds=self.seconds,
        )
