"""Resampled training ECGs stored on disk, and the augmented batches drawn from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
from numpy.random import Generator

from heartglass.datasets.recorded_noise import NoiseRecording
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.edits import electrodes, noise
from heartglass.models import preprocessing
from heartglass.models.covariates import build_tabular_inputs
from heartglass.models.model import Model

_NoiseEdit = tuple[Callable[[Ecg, float, Generator], Ecg], tuple[float, float]]
# Each edit with the range of its level, in mV or as a fraction of the duration.
_SYNTHETIC_NOISE: tuple[_NoiseEdit, ...] = (
    (noise.add_emg_noise, (0, 0.3)),
    (noise.add_emg_noise, (0, 0.1)),
    (noise.add_power_line_noise, (0, 0.3)),
    (partial(noise.add_power_line_noise, hz=60), (0, 0.3)),
    (noise.add_baseline_wander, (0, 0.6)),
    (noise.add_baseline_shift, (0, 0.3)),
    (noise.add_partial_white_noise, (0, 0.3)),
    (noise.apply_time_mask, (0, 0.2)),
)
_SNR_DB = (0, 18)


@dataclass(frozen=True)
class StoredEcg:
    """One ECG in a scratch file, so that a cohort need not fit in memory."""

    file: IO[bytes]
    offset: int
    samples: int
    age: float | None
    sex: str | None

    @classmethod
    def write(cls, file: IO[bytes], model: Model, ecg: Ecg) -> StoredEcg:
        """Append `ecg` to `file`. Raises if it is not a valid input of `model`."""
        card = model.card
        preprocessing.check_record(card, ecg.samples, ecg.fs)
        build_tabular_inputs(card, [ecg], 1)
        signal = resample(interpolate_gaps(ecg.select(card.leads).signal), ecg.fs, card.fs)
        model.split_windows(signal.shape[1])
        offset = file.seek(0, 2)
        file.write(signal.T.astype(np.float32).tobytes())
        return cls(file, offset, signal.shape[1], ecg.age, ecg.sex)

    def read(self, model: Model, start: int = 0, samples: int | None = None) -> Ecg:
        leads = model.card.leads
        self.file.seek(self.offset + 4 * len(leads) * start)
        data = np.frombuffer(self.file.read(4 * len(leads) * (samples or self.samples)), np.float32)
        return Ecg(data.reshape(-1, len(leads)).T, model.card.fs, leads, age=self.age, sex=self.sex)


def list_noise_edits(recorded: Iterable[NoiseRecording], fs: float) -> list[_NoiseEdit]:
    """Repeat the recorded-noise edits, so that they are drawn about as often as synthetic ones."""
    recorded_edits = [
        (partial(noise.add_recorded_noise, noise_signal=r.resample_to(fs)), _SNR_DB)
        for r in recorded
    ]
    return [
        *_SYNTHETIC_NOISE,
        *recorded_edits * (len(_SYNTHETIC_NOISE) // max(len(recorded_edits), 1)),
    ]


def build_augmented_batch(
    model: Model,
    examples: Sequence[StoredEcg],
    samples: int,
    rng: Generator,
    *,
    noise_edits: Sequence[_NoiseEdit],
    noise_probability: float,
    gain_log_sd: float,
) -> tuple[np.ndarray, ...]:
    """The network's inputs for a random crop of each ECG, with a random gain and noise."""
    samples, ecgs = min(samples, *(stored.samples for stored in examples)), []
    for stored in examples:
        ecg = stored.read(model, int(rng.integers(stored.samples - samples + 1)), samples)
        ecg = electrodes.apply_gain(ecg, rng.lognormal(0, gain_log_sd))
        if rng.random() < noise_probability:
            edit, levels = noise_edits[int(rng.integers(len(noise_edits)))]
            ecg = edit(ecg, rng.uniform(*levels), rng)
        ecgs.append(ecg)
    signals = np.stack([ecg.signal for ecg in ecgs])
    return model.build_inputs(
        model.condition_signals(signals, model.card.fs, model.card.leads), ecgs
    )
