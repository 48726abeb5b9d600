"""`Trace`: an ECG with its wave boundaries, which each edit updates so that edits compose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heartglass.clinical.measurements import Measurements, measure, measure_timing
from heartglass.conditioning.problems import select_leads
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.ecg.leads import build_derivation_matrix, select_independent_leads
from heartglass.ecg.limb_solver import solve_leads_i_and_ii
from heartglass.edits.residual import estimate_noise
from heartglass.errors import HeartglassError
from heartglass.waves.beats import Beats
from heartglass.waves.delineation import delineate
from heartglass.waves.median import MedianBeat, compute_median_beat, estimate_isoelectric_line

# In some leads a P wave extends slightly beyond its delineated boundaries.
_P_MARGIN_S = 0.014
_UPSAMPLED_FS = 500


class InfeasibleEditError(HeartglassError):
    """The ECG lacks the wave to edit, or the requested value is physiologically impossible."""


class EditTimeMap(NamedTuple):
    """Functions from times before a timing edit to times after it, in seconds."""

    ventricular: Callable[[np.ndarray], np.ndarray]
    atrial: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Trace:
    """`independent_ecg` holds the independent leads, from which `ecg` derives all of `leads`.

    `time_map` belongs to the last timing edit, and maps external annotations onto the result.
    `valid` (leads, samples) is None if the ECG has no gap. Otherwise `independent_ecg` has the
    median beat in each gap, so that a timing edit has signal to move, and `ecg` restores the gaps.
    `known_noise` passes `noise` from a trace to its edited copies.
    """

    independent_ecg: Ecg
    leads: tuple[str, ...]
    beats: Beats
    time_map: EditTimeMap | None = None
    valid: np.ndarray | None = None
    known_noise: np.ndarray | None = None

    @classmethod
    def from_ecg(cls, ecg: Ecg, beats: Beats | None = None) -> Trace:
        beats = delineate(ecg) if beats is None else beats
        if len(beats) < 2:
            raise InfeasibleEditError(
                f"editing needs at least 2 beats, and the ECG has {len(beats)}."
            )
        valid = ~np.isnan(ecg.signal)
        reduced = ecg.select(select_independent_leads(select_leads(ecg, valid.any(axis=1))))
        if valid.all():
            return cls(reduced, ecg.leads, beats)
        signal = reduced.signal.copy()
        if {"I", "II"} <= set(reduced.leads):
            signal[[reduced.leads.index("I"), reduced.leads.index("II")]] = solve_leads_i_and_ii(
                ecg
            )
        median = compute_median_beat(reduced.with_signal(signal), beats)
        tiled = tile_beat(median.ecg.signal, median, beats.r_peak, ecg.samples)
        tiled += estimate_isoelectric_line(signal, ecg.fs, beats)
        filled = interpolate_gaps(np.where(np.isnan(signal), tiled, signal))
        return cls(reduced.with_signal(filled), ecg.leads, beats, valid=valid)

    def downsample(self, fs: float) -> Trace:
        ecg = self.independent_ecg
        ecg = replace(ecg, signal=resample(ecg.signal, ecg.fs, fs), fs=fs)
        columns = np.linspace(0, self.independent_ecg.samples - 1, ecg.samples).round().astype(int)
        valid = None if self.valid is None else self.valid[:, columns]
        return replace(self, independent_ecg=ecg, valid=valid, known_noise=None)

    @cached_property
    def recorded_leads(self) -> tuple[str, ...]:
        """The leads that have a valid sample."""
        if self.valid is None:
            return self.leads
        return tuple(lead for lead, row in zip(self.leads, self.valid, strict=True) if row.any())

    @cached_property
    def ecg(self) -> Ecg:
        sources = self.independent_ecg
        signal = build_derivation_matrix(sources.leads, self.recorded_leads) @ sources.signal
        if self.valid is not None:
            recorded, signal = signal, np.full(self.valid.shape, np.nan, np.float32)
            signal[self.valid] = recorded[self.valid[self.valid.any(axis=1)]]
        return replace(sources, signal=signal, leads=self.leads)

    @cached_property
    def noise(self) -> np.ndarray:
        if self.known_noise is None:
            return estimate_noise(self.independent_ecg, self.beats)
        return self.known_noise

    @cached_property
    def denoised_signal(self) -> np.ndarray:
        """The part of `independent_ecg` that edits move and scale."""
        return np.asarray(self.independent_ecg.signal - self.noise)

    @cached_property
    def timing(self) -> Measurements:
        return measure_timing(self.independent_ecg, self.beats)

    @cached_property
    def measurements(self) -> Measurements:
        return measure(self.ecg, beats=self.beats)

    @cached_property
    def times(self) -> np.ndarray:
        return np.arange(self.independent_ecg.samples) / self.independent_ecg.fs

    @cached_property
    def t_ends(self) -> np.ndarray:
        """Each beat's T end. A missing one is imputed from the median JT interval."""
        beats = self.beats
        jt = beats.t_off - beats.qrs_off
        median_jt = 0.3 if np.isnan(jt).all() else np.nanmedian(jt)
        ends = beats.qrs_off + np.nan_to_num(jt, nan=median_jt)
        latest = np.append(beats.qrs_on[1:] - 0.01, np.inf)
        return np.maximum(np.minimum(ends, latest), beats.qrs_off + 1e-3)

    @cached_property
    def p_spans(self) -> np.ndarray:
        """(waves, 2): P-wave boundaries with margins, clipped at the next P wave and QRS."""
        on, off = self.beats.p_waves.reshape(-1, 2).T
        next_qrs = np.append(self.beats.qrs_on, np.inf)[np.searchsorted(self.beats.qrs_on, on)]
        starts = on - _P_MARGIN_S
        stops = np.minimum(off + _P_MARGIN_S, np.minimum(next_qrs, np.append(starts, np.inf)[1:]))
        return np.stack([starts, stops], axis=1)

    @cached_property
    def components(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The ventricular and atrial components of `denoised_signal`, and their sampling rate.

        They are upsampled so that linear interpolation does not attenuate the QRS.
        """
        fs = self.independent_ecg.fs * np.ceil(_UPSAMPLED_FS / self.independent_ecg.fs)
        upsampled = resample(self.denoised_signal, self.independent_ecg.fs, fs)
        atrial = subtract_chords(upsampled, fs, *self.p_spans.T)
        return upsampled - atrial, atrial, fs

    def add_signal(self, change: np.ndarray) -> Trace:
        return replace(
            self,
            independent_ecg=self.independent_ecg.with_signal(self.independent_ecg.signal + change),
            known_noise=self.noise,
        )


def tile_beat(beat: np.ndarray, median: MedianBeat, peaks: np.ndarray, samples: int) -> np.ndarray:
    """Repeat `beat`, on the axes of `median`, with its R peak at each of `peaks` (seconds)."""
    fs, signal = median.ecg.fs, np.zeros((len(beat), samples), np.float32)
    for start in np.round(peaks * fs).astype(int) - round(median.r_peak * fs):
        # At a high rate, a beat must not overwrite the T wave before it with an isoelectric margin.
        skipped = max(round((np.fmin(median.p_on, median.qrs_on) - 0.02) * fs), -start, 0)
        stop = min(beat.shape[1], samples - start)
        signal[:, start + skipped : start + stop] = beat[:, skipped:stop]
    return signal


def subtract_chords(
    signal: np.ndarray, fs: float, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Inside each span, the signal minus the line between its endpoints; zero outside."""
    waves = np.zeros_like(signal)
    if not len(starts):
        return waves
    last = signal.shape[1] - 1
    first, final = (np.clip(np.round(t * fs).astype(int), 0, last) for t in (starts, stops))
    index = np.arange(last + 1)
    span = np.searchsorted(first, index) - 1
    index = index[(span >= 0) & (index < final[span])]
    left, right = first[span[index]], final[span[index]]
    fraction = ((index - left) / (right - left)).astype(np.float32)
    waves[:, index] = (
        signal[:, index] - signal[:, left] * (1 - fraction) - signal[:, right] * fraction
    )
    return waves


def check_range(name: str, value: float, low: float, high: float, unit: str) -> None:
    if not low <= value <= high:
        raise InfeasibleEditError(f"{name} must be from {low:g} to {high:g}{unit}; got {value:g}.")


def require_measurement(value: float | None, name: str) -> float:
    if value is None:
        raise InfeasibleEditError(f"{name} cannot be measured in this ECG, so it cannot be edited.")
    return value
