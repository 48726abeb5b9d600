"""Signal corruptions of the robustness test: electrode reversals, noise and lead faults."""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, StrEnum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from heartglass.datasets.recorded_noise import NoiseRecording
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.ecg.leads import (
    build_derivation_matrix,
    has_frontal_plane,
    select_independent_leads,
)
from heartglass.edits import electrodes, noise
from heartglass.models.model import Model


class CorruptionGroup(StrEnum):
    """The values are the field names of `RobustnessResult`."""

    REVERSALS = auto()
    NOISE = auto()
    FAULTS = auto()


class NoiseType(Enum):
    """The noise types that shortcut detection compares."""

    MAINS_HUM = auto()
    EMG = auto()


class _SyntheticNoise(NamedTuple):
    edit: Callable[..., Ecg]
    levels: tuple[float, ...]
    level_format: str = "{:g} mV"
    is_amplitude: bool = True
    noise_type: NoiseType | None = None


_LEVELS_MV, _TIME_FRACTIONS = (0.05, 0.15, 0.5), (0.1, 0.2, 0.3)
_NOISES = {
    **{
        f"Mains hum, {hz} Hz": _SyntheticNoise(
            partial(noise.add_power_line_noise, hz=hz), _LEVELS_MV, noise_type=NoiseType.MAINS_HUM
        )
        for hz in (50, 60)
    },
    "EMG, 0-250 Hz": _SyntheticNoise(
        noise.add_emg_noise, _LEVELS_MV, "SD {:g} mV", noise_type=NoiseType.EMG
    ),
    "Baseline wander": _SyntheticNoise(noise.add_baseline_wander, (0.1, 0.25, 0.5)),
    "Baseline shift": _SyntheticNoise(noise.add_baseline_shift, (0.05, 0.1, 0.25)),
    "Partial white noise": _SyntheticNoise(
        noise.add_partial_white_noise, _TIME_FRACTIONS, "{:.0%} of the time", is_amplitude=False
    ),
    "Time mask": _SyntheticNoise(
        noise.apply_time_mask, _TIME_FRACTIONS, "{:.0%} of the time", is_amplitude=False
    ),
}
_SNR_DB = (12, 6, 0)
_GAINS = (0.5, 2.0)


class Corruption(NamedTuple):
    """`edit(ecg, setting, rng)` applies it; `scale` multiplies the change. `level` is a label.

    An edit that only mixes the leads takes no `rng`.
    """

    group: CorruptionGroup
    name: str
    level: str
    edit: Callable[..., Ecg]
    setting: Any
    scale: float = 1.0
    noise_type: NoiseType | None = None

    @property
    def title(self) -> str:
        return f"{self.name}, {self.level}" if self.level else self.name

    @property
    def mixes_leads(self) -> bool:
        return self.group is not CorruptionGroup.NOISE

    def apply(self, ecg: Ecg, seed: Sequence[int]) -> Ecg:
        """Apply the edit, ignoring `scale`."""
        rng_args = () if self.mixes_leads else (np.random.default_rng(seed),)
        return self.edit(ecg, self.setting, *rng_args)


def _add_recorded_noise(recording: NoiseRecording, ecg: Ecg, db: float, rng: Generator) -> Ecg:
    return noise.add_recorded_noise(ecg, db, rng, noise_signal=recording.resample_to(ecg.fs))


def list_corruptions(
    lead_sets: Collection[tuple[str, ...]],
    model_leads: Sequence[str],
    recorded: dict[str, NoiseRecording],
) -> Iterator[Corruption]:
    """Yield the corruptions that are applicable to every lead set in `lead_sets`."""
    if all(map(has_frontal_plane, lead_sets)):
        for placement in electrodes.PLACEMENTS:
            yield Corruption(
                CorruptionGroup.REVERSALS, placement, "", electrodes.misplace_electrodes, placement
            )
    for name, (edit, levels, template, is_amplitude, noise_type) in _NOISES.items():
        for level in levels:
            setting, scale = (1.0, level) if is_amplitude else (level, 1.0)
            yield Corruption(
                CorruptionGroup.NOISE,
                name,
                template.format(level),
                edit,
                setting,
                scale,
                noise_type,
            )
    for name, recording in recorded.items():
        for db in _SNR_DB:
            edit = partial(_add_recorded_noise, recording)
            yield Corruption(
                CorruptionGroup.NOISE, name, f"SNR {db} dB", edit, 0.0, 10 ** (-db / 20)
            )
    independent_leads = select_independent_leads(min(lead_sets))
    for lead, is_read in zip(
        independent_leads,
        map(np.any, build_derivation_matrix(independent_leads, model_leads).T),
        strict=True,
    ):
        shared = all(lead in select_independent_leads(leads) for leads in lead_sets)
        if is_read and shared and len(model_leads) > 1:
            yield Corruption(CorruptionGroup.FAULTS, "Lost lead", lead, electrodes.drop_lead, lead)
    for gain in _GAINS:
        yield Corruption(
            CorruptionGroup.FAULTS, "Wrong gain", f"x {gain:g}", electrodes.apply_gain, gain
        )


def preprocess_corrupted(
    model: Model,
    ecgs: Sequence[Ecg],
    seeds: Sequence[Sequence[int]],
    corruptions: Sequence[Corruption],
) -> Iterator[tuple[np.ndarray, np.ndarray, Sequence[Ecg]]]:
    """Yield (conditioned signals, their change from clean, ECGs) for each corruption.

    `ecgs` share one format. Conditioning is linear, so lead mixing is applied after filtering, and
    each noise is filtered once and scaled to every level.
    """
    fs, leads = ecgs[0].fs, ecgs[0].leads
    ecgs = [ecg.with_signal(interpolate_gaps(ecg.signal)) for ecg in ecgs]
    filtered = np.stack([model.filter(ecg.signal, fs) for ecg in ecgs])
    lead_matrix, identity = model.compute_lead_matrix(leads), Ecg(np.eye(len(leads)), fs, leads)
    clean, cached_key = lead_matrix @ filtered, None
    for corruption in corruptions:
        if corruption.mixes_leads:
            conditioned = lead_matrix @ corruption.apply(identity, ()).signal @ filtered
            change = conditioned - clean
        else:
            if cached_key != (corruption.name, corruption.setting):
                cached_key, edited = (
                    (corruption.name, corruption.setting),
                    map(corruption.apply, ecgs, seeds, strict=True),
                )
                unit_change = (
                    np.stack([model.condition_signals(e.signal, fs, leads) for e in edited]) - clean
                )
            change = corruption.scale * unit_change
            conditioned = clean + change
        # A model that takes measurements as inputs must get those of the corrupted ECG.
        corrupted = (
            map(partial(_apply_scaled, corruption), ecgs, seeds, strict=True)
            if model.card.tabular
            else ecgs
        )
        yield conditioned, change, list(corrupted)


def _apply_scaled(corruption: Corruption, ecg: Ecg, seed: Sequence[int]) -> Ecg:
    return ecg.with_signal(
        ecg.signal + corruption.scale * (corruption.apply(ecg, seed).signal - ecg.signal)
    )
