"""Recorded noise for audits and training: one file, or the MIT-BIH Noise Stress Test Database.

The database (NSTDB) is by Moody, Muldrow and Mark.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.formats import read

_NSTDB_FS = 360
NSTDB_RECORDS = {"wander": "bw", "motion": "em", "muscle": "ma"}
# Bundled models train on the noise before this time, so the rest can test them.
_TRAIN_UNTIL_S = 210


@dataclass(frozen=True, eq=False, repr=False)
class NoiseRecording:
    """A noise signal with its channels concatenated."""

    samples: np.ndarray
    fs: float
    _by_rate: dict[float, np.ndarray] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Recording({hashlib.sha256(self.samples.tobytes()).hexdigest()}, {self.fs})"

    def resample_to(self, fs: float) -> np.ndarray:
        if fs not in self._by_rate:
            self._by_rate[fs] = resample(self.samples, self.fs, fs)
        return self._by_rate[fs]


def load_nstdb_noise(
    directory: Path, kind: str, fs: float, *, part: Literal["train", "test"]
) -> np.ndarray:
    """Both channels of one kind of noise, (2, samples) in mV, with their means removed."""
    import wfdb

    record = wfdb.read_record(directory / NSTDB_RECORDS[kind], layout="uniform")
    signal = resample(record.signals.values.T.astype(np.float32), record.metadata.fs, fs)
    split_index = round(_TRAIN_UNTIL_S * fs)
    segment = signal[:, :split_index] if part == "train" else signal[:, split_index:]
    return segment - segment.mean(axis=1, keepdims=True)


def load_noise_recordings(
    source: PathLike | None, part: Literal["train", "test"]
) -> dict[str, NoiseRecording]:
    """Load noise by display name: `part` of an NSTDB directory, or all of one file."""
    if source is None:
        return {}
    path = Path(source).expanduser()
    if not path.is_dir():
        ecg = read(path)
        signal = interpolate_gaps(ecg.signal)
        centred = signal - signal.mean(axis=1, keepdims=True)
        if not np.ptp(centred):
            raise HeartglassError(f"{source}: the recording is flat. Pass one that contains noise.")
        return {"Recorded noise": NoiseRecording(centred.ravel(), ecg.fs)}
    kinds = [kind for kind, stem in NSTDB_RECORDS.items() if (path / f"{stem}.hea").is_file()]
    if not kinds:
        raise HeartglassError(
            f"{source}: no bw.hea, em.hea or ma.hea here. Pass the directory of the MIT-BIH Noise "
            "Stress Test Database, or one file of recorded noise."
        )
    signals = {kind: load_nstdb_noise(path, kind, _NSTDB_FS, part=part).ravel() for kind in kinds}
    return {f"Recorded {kind} noise": NoiseRecording(x, _NSTDB_FS) for kind, x in signals.items()}
