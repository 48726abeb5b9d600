"""Simulated atrial rhythms, assembled from the P waves and QRST complexes of real patients.

DS1 has few patients with supraventricular beats and none with AV block, and few public recordings
mark where AF starts. A simulation labels every beat.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import smooth_triangular
from heartglass.waves.delineation import delineate
from heartglass.waves.detector import FS
from heartglass.waves.median import compute_median_beat

SECONDS = 100
# A beat's labels, in the order of `beat_rhythm.OUTPUTS`. NaN is not scored.
NORMAL, ECTOPIC = (0, np.nan, 0, 0), (0, np.nan, 1, 0)
FIBRILLATION, FLUTTER = (1, 0, np.nan, 0), (1, 1, np.nan, 0)
_BEFORE_BLOCK = (0, np.nan, 0, 1)
# The start of a QRST complex that does not change with the heart rate.
_QRS_S = 0.12


class Patient(NamedTuple):
    """The median P wave and QRST complex, (leads, samples) in mV, each from 0 mV to 0 mV."""

    p_wave: np.ndarray
    qrst: np.ndarray
    r_offset_s: float


def extract_patient(ecg: Ecg) -> Patient | None:
    """None unless `ecg`, at `FS`, has a P wave and a T wave in most beats."""
    beats = delineate(ecg)
    if len(beats) < 4:
        return None
    median = compute_median_beat(ecg, beats)
    if np.isnan(median.p_on + median.t_off):
        return None
    p_wave, qrst = (
        wave - np.linspace(wave[:, 0], wave[:, -1], wave.shape[1], axis=1)
        for wave in (
            median.slice_interval(median.p_on - 0.01, median.qrs_on - 0.01),
            median.slice_interval(median.qrs_on - 0.01, median.t_off + 0.05),
        )
    )
    return Patient(p_wave, qrst, median.r_peak - median.qrs_on + 0.01)


class Focus(NamedTuple):
    """An ectopic pacemaker. Its `p_wave` starts `pr_s` before the QRS, or after it if negative."""

    p_wave: np.ndarray
    pr_s: float
    coupling: float


class RhythmSimulator:
    """One two-lead recording of sinus rhythm with randomly chosen kinds of event."""

    def __init__(self, patients: Sequence[Patient], rng: np.random.Generator) -> None:
        self._rng, self._patients = rng, patients
        patient, donor = (patients[k] for k in rng.integers(len(patients), size=2))
        leads = rng.permutation(len(patient.qrst))[:2]
        gains = rng.lognormal(0, 0.25, (2, 1))
        self._qrst, self._r_offset_s = gains * patient.qrst[leads], patient.r_offset_s
        self._p_wave = gains * patient.p_wave[leads] * rng.lognormal(-0.1, 0.3)
        self._u_wave = np.hanning(18) * rng.normal(0, 0.015, (2, 1))
        self._ventricular = donor.qrst[leads] * rng.choice([-1.5, -1, 1.5], (2, 1))
        self._pr_s = self._p_wave.shape[1] / FS + rng.exponential(0.015)
        self._base_pp_s = self._draw_log_uniform(0.48, 1.4)
        self._respiration = min(rng.exponential(0.04), 0.2), rng.uniform(0.1, 0.35)
        self._drift_sd = self._draw_log_uniform(0.002, 0.025)
        self._pp_jitter, self._p_variation = rng.exponential([0.012, 0.1])
        self._foci = [
            self._draw_focus(rng.random() < 0.12) for _ in range(rng.choice([1, 1, 2, 4]))
        ]
        self._junction = self._draw_focus(is_junctional=True)
        self._escape_s, self._escape_persistence = np.inf, rng.choice([0, 0.4, 0.7, 0.9])
        self._ventricular_coupling = rng.uniform(0.5, 0.95)
        self._aberrancy = rng.choice([0, 0.3, 1], p=[0.55, 0.25, 0.2])
        self._qt_adaptation, self._bundle_block = rng.uniform(0, 0.15), 0.0
        self._drift, self._time_s, self._sinus_delay_s, self._is_escaping = 0.0, 0.3, 0.0, False
        self._signal = np.zeros((2, (SECONDS + 400) * FS))
        self._beats: list[tuple[float, ...]] = []

    def simulate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the signal, and a row per beat: its time, then its labels."""
        rng = self._rng
        # Each event's probability of occurring in a recording, and its median rate per sinus beat.
        events = {
            self._add_atrial_ectopy: (0.5, 0.08),
            self._add_atrial_run: (0.2, 0.03),
            self._add_sinus_pause: (0.25, 0.03),
            self._add_atrial_tachyarrhythmia: (0.3, 0.04),
            self._add_ventricular_ectopy: (0.3, 0.08),
            self._add_block: (0.1, 0.15),
            self._toggle_bundle_block: (0.05, 0.05),
        }
        probabilities, medians = np.array([*events.values()]).T
        rates = (rng.random(len(events)) < probabilities) * rng.lognormal(np.log(medians), 0.9)
        draw, escape_probability = rng.random(), 0.1
        if draw < 0.15:
            # Sinus node disease: frequent ectopy and escape beats, which resemble AF in timing.
            rates[:4] = rng.lognormal(np.log([0.25, 0.04, 0.05, 0.03]), 0.7)
            escape_probability = 0.7
        elif draw < 0.27:
            # Frequent sinus pauses have the timing of the next case, but one P-wave shape.
            self._base_pp_s, rates[1] = rng.uniform(0.6, 1.1), 0
            rates[2], escape_probability = self._draw_log_uniform(0.03, 0.3), 0.55
        elif draw < 0.34:
            # Ectopic beats outnumber those of a slow sinus node.
            self._base_pp_s, rates[:] = rng.uniform(0.9, 2), 0
            rates[:2] = rng.uniform([0, 0.3], [0.4, 0.9])
            escape_probability = 0
        if rng.random() < escape_probability:
            self._escape_s = np.clip(self._base_pp_s * self._draw_log_uniform(0.98, 1.8), 0.7, 2.4)
        while self._time_s < SECONDS:
            self._add_sinus_beat()
            if rng.random() < rates.sum():
                [*events][rng.choice(len(events), p=rates / rates.sum())]()
        if rng.random() < 0.1:
            # Signal loss looks like a long RR interval, and must not change its neighbours' labels.
            start = rng.integers(SECONDS * FS)
            self._signal[:, start : start + rng.integers(2 * FS, 10 * FS)] = 0
        return self._signal[:, : SECONDS * FS].astype(np.float32), np.array(self._beats)

    def _draw_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self._rng.uniform(np.log(low), np.log(high))))

    def _draw_focus(self, is_junctional: bool) -> Focus:
        rng = self._rng
        coupling = rng.uniform(0.5, 0.88)
        if is_junctional:
            # The retrograde P wave is inverted, and often hidden in the QRS complex.
            return Focus(-self._p_wave * rng.choice([0, 0.7]), rng.uniform(-0.12, 0.08), coupling)
        donor = self._patients[rng.integers(len(self._patients))].p_wave
        p_wave = donor[rng.permutation(len(donor))[:2]] * rng.uniform(-1.1, 1.1, (2, 1))
        if rng.random() < 0.3:
            # A focus near the sinus node has nearly its P wave.
            p_wave = self._p_wave * rng.uniform(0.3, 1.2, (2, 1))
        return Focus(p_wave, max(self._pr_s + rng.uniform(-0.04, 0.04), 0.1), coupling)

    def _draw_pp(self) -> float:
        depth, frequency = self._respiration
        self._drift = 0.97 * self._drift + self._drift_sd * np.clip(self._rng.standard_t(3), -8, 8)
        variation = depth * np.sin(2 * np.pi * frequency * self._time_s)
        return self._base_pp_s * self._rng.lognormal(self._drift + variation, self._pp_jitter)

    def _add_wave(self, wave: np.ndarray, start_s: float, stretch: float = 1) -> None:
        """`stretch` scales the duration of the part after `_QRS_S`."""
        offsets = np.arange(wave.shape[1])
        positions = start_s * FS + offsets + (stretch - 1) * np.maximum(offsets - _QRS_S * FS, 0)
        index = np.arange(max(int(positions[0]), 0), int(positions[-1]) + 1)
        for lead, values in zip(self._signal, wave, strict=True):
            lead[index] += np.interp(index, positions, values)

    def _add_beat(
        self,
        rr_s: float,
        labels: tuple[float, ...],
        p_wave: np.ndarray | None,
        pr_s: float = 0,
        aberrancy: float = 0,
    ) -> None:
        """Add a QRS `rr_s` after the last one, and a `p_wave` that starts `pr_s` before it."""
        rng, aberrancy = self._rng, max(aberrancy, self._bundle_block)
        self._time_s += rr_s
        if p_wave is not None:
            gains = 1 + self._p_variation * rng.normal(size=(2, 1))
            self._add_wave(gains * p_wave, self._time_s - pr_s + rng.normal(0, 0.004))
        stretch = min((self._base_pp_s / 0.9) ** 0.45, 1.15) * rng.lognormal(0, 0.012)
        stretch *= (rr_s / self._base_pp_s) ** self._qt_adaptation
        gains = rng.lognormal(0, 0.06 + 0.3 * aberrancy, (2, 1)) * (1 - 0.6 * aberrancy)
        self._add_wave(np.hstack([gains * self._qrst, self._u_wave]), self._time_s, stretch)
        if aberrancy:
            self._add_wave(0.6 * aberrancy * self._ventricular, self._time_s + 0.02, stretch)
        self._beats.append((self._time_s + self._r_offset_s, *labels))

    def _add_sinus_beat(self) -> None:
        """Add the next sinus beat, or a junctional escape beat if the sinus node is too late."""
        rng, rr_s = self._rng, max(self._draw_pp() + self._sinus_delay_s, 0.3)
        escape_s = self._escape_s * rng.lognormal(0, 0.03)
        is_suppressed = self._is_escaping and rng.random() < self._escape_persistence
        self._sinus_delay_s, self._is_escaping = 0, is_suppressed or rr_s > escape_s + 0.05
        if not self._is_escaping:
            self._add_beat(rr_s, NORMAL, self._p_wave, self._pr_s)
        elif self._junction.p_wave.any() or is_suppressed or rr_s > escape_s + 0.3:
            self._add_beat(escape_s, ECTOPIC, *self._junction[:2], 0.15 * self._aberrancy)
        else:
            # The sinus P wave is too close to the escape beat to have been conducted.
            self._add_beat(escape_s, ECTOPIC, self._p_wave, self._pr_s + escape_s - rr_s)

    def _draw_pattern(self) -> tuple[int, int]:
        """The number of ectopic beats, and of sinus beats between them: bigeminy or trigeminy."""
        count = self._rng.integers(2, 14) if self._rng.random() < 0.12 else 1
        return count, self._rng.choice([1, 1, 2])

    def _add_ectopic_beats(self, count: int, jitter: float) -> None:
        rng = self._rng
        focus = self._foci[rng.integers(len(self._foci))]
        rr_s = self._draw_pp() * min(focus.coupling * rng.lognormal(0, 0.07), 0.9)
        rr_s = np.clip(rr_s, 0.33, 1.15 * focus.coupling * rng.lognormal(0, 0.05))
        cycle_s = rr_s if rng.random() < 0.5 else min(rr_s, rng.uniform(0.3, 0.65))
        for _ in range(count):
            pr_s = focus.pr_s + rng.uniform(0, 0.2) * max(0.6 - rr_s, 0)
            aberrancy = self._aberrancy * rng.random() * (rr_s < 0.65)
            self._add_beat(rr_s, ECTOPIC, focus.p_wave, pr_s, aberrancy)
            rr_s = (0.7 * cycle_s + 0.3 * rr_s) * rng.lognormal(0, jitter)
        self._sinus_delay_s = self._base_pp_s * rng.uniform(0, 0.3 if count < 3 else 0.5)
        self._is_escaping = False

    def _add_atrial_ectopy(self) -> None:
        count, sinus_count = self._draw_pattern()
        for index in range(count):
            for _ in range(sinus_count if index else 0):
                self._add_sinus_beat()
            self._add_ectopic_beats(self._rng.choice([1, 2, 3], p=[0.87, 0.1, 0.03]), 0.1)

    def _add_atrial_run(self) -> None:
        """A run of atrial or junctional beats. Unlike AF, it is nearly regular."""
        self._add_ectopic_beats(round(self._draw_log_uniform(2, 60)), self._rng.uniform(0, 0.04))

    def _add_ventricular_ectopy(self) -> None:
        rng, (count, sinus_count) = self._rng, self._draw_pattern()
        for index in range(count):
            for _ in range(sinus_count if index else 0):
                self._add_sinus_beat()
            pp_s, last_s = self._draw_pp(), self._time_s
            rr_s = max(pp_s * self._ventricular_coupling * rng.lognormal(0, 0.05), 0.3)
            for _ in range(rng.choice([1, 2, 4], p=[0.87, 0.1, 0.03])):
                self._add_ventricular_beat(rr_s, NORMAL)
            # The sinus node is not reset, so the beat is interpolated or has a compensatory pause.
            blocked_s = last_s + pp_s * np.ceil((self._time_s - last_s) / pp_s)
            self._sinus_delay_s = blocked_s - self._time_s
            if self._sinus_delay_s > 0.42 and rng.random() < 0.6:
                self._add_beat(self._sinus_delay_s + 0.04, NORMAL, self._p_wave, self._pr_s + 0.04)
                self._sinus_delay_s = -0.04
            else:
                self._add_wave(self._p_wave, blocked_s - self._pr_s)

    def _add_ventricular_beat(self, rr_s: float, labels: tuple[float, ...]) -> None:
        self._time_s += rr_s
        self._add_wave(np.repeat(self._ventricular, 3, axis=1)[:, ::2], self._time_s - 0.03, 0.7)
        self._beats.append((self._time_s + 0.04, *labels))

    def _toggle_bundle_block(self) -> None:
        self._bundle_block = 0.7 - self._bundle_block

    def _add_sinus_pause(self) -> None:
        """Sinus slowing or exit block, or a non-conducted atrial ectopic beat."""
        if self._rng.random() < 0.3:
            self._add_wave(self._foci[0].p_wave, self._time_s + self._rng.uniform(0.2, 0.35))
        self._sinus_delay_s = self._base_pp_s * self._draw_log_uniform(0.2, 2.5)

    def _add_block(self) -> None:
        """Wenckebach cycles, Mobitz II or fixed-ratio block, or complete block."""
        rng, pp_s = self._rng, self._draw_pp()
        if rng.random() < 0.2:
            rr_s, count = rng.uniform(1.2, 2), rng.integers(4, 14)
            for p_s in np.arange(pp_s, rr_s * count, pp_s):
                self._add_wave(self._p_wave, self._time_s + p_s - self._pr_s)
            for _ in range(count):
                self._add_beat(rr_s, (0, np.nan, np.nan, 1), None)
            return
        pr_s = self._pr_s
        for step_s in rng.uniform(0.02, 0.06, rng.choice([0, 0, 2, 3])):
            self._add_beat(pp_s + step_s, NORMAL, self._p_wave, pr_s := pr_s + step_s)
        for _ in range(rng.choice([1, rng.integers(2, 16)])):
            self._beats[-1] = (self._beats[-1][0], *_BEFORE_BLOCK)
            self._add_wave(self._p_wave, self._time_s + pp_s - pr_s)
            rr_s = pp_s + self._draw_pp() + self._pr_s - pr_s
            self._add_beat(rr_s, NORMAL, self._p_wave, pr_s := self._pr_s)

    def _add_atrial_tachyarrhythmia(self) -> None:
        """An episode of AF or flutter, which starts with a premature beat and ends with a pause."""
        rng, focus = self._rng, self._foci[0]
        is_flutter = rng.random() < 0.35
        labels = FLUTTER if is_flutter else FIBRILLATION
        self._add_beat(max(self._draw_pp() * focus.coupling, 0.35), labels, *focus[:2])
        cycle_s = rng.uniform(0.18, 0.29) if is_flutter else rng.uniform(0.12, 0.2)
        jitter = rng.uniform(0.005, 0.04) if is_flutter else rng.uniform(0.12, 0.3)
        count = round(self._draw_log_uniform(5, 70) / cycle_s)
        atrial_times = self._time_s + np.cumsum(cycle_s * rng.lognormal(0, jitter, count))
        ventricular_rate = rng.choice([0, 0.08], p=[0.7, 0.3])
        if is_flutter:
            self._conduct_flutter(atrial_times)
        else:
            mean_rr_s, shape = self._draw_log_uniform(0.38, 1.1), self._draw_log_uniform(2.5, 14)
            while self._time_s < atrial_times[-1]:
                rr_s = 0.25 + rng.gamma(shape, (mean_rr_s - 0.25) / shape)
                if rng.random() < ventricular_rate:
                    self._add_ventricular_beat(min(rr_s, 0.5), labels)
                else:
                    self._add_beat(rr_s, labels, None, 0, self._aberrancy * (rr_s < 0.36) / 2)
        index = np.arange(round(atrial_times[0] * FS), round(self._time_s * FS))
        phase = 2 * np.pi * np.interp(index / FS, atrial_times, np.arange(count))
        decay = rng.uniform(0.7, 2) if is_flutter else 2
        waves = sum(
            np.sin(k * phase + rng.uniform(0, 7, (2, 1))) * rng.uniform(0.5, 1) / k**decay
            for k in (1, 2, 3)
        )
        envelope = 1 + smooth_triangular(rng.normal(0, 12 * jitter, (2, len(index))), FS, 0.2)
        amplitude = rng.lognormal(np.log(0.05 if is_flutter else 0.025), 0.6, (2, 1))
        self._signal[:, index] += amplitude * waves * envelope
        self._sinus_delay_s, self._is_escaping = rng.uniform(0, 0.6), False

    def _conduct_flutter(self, atrial_times: np.ndarray) -> None:
        """Conduct every second to fifth wave. The AV delay is longer after a short recovery."""
        rng = self._rng
        ratios, decrement_s = rng.dirichlet([0.8, 0.5, 0.6, 0.15]), rng.uniform(0, 0.16)
        index = 0
        while (index := index + rng.choice([2, 3, 4, 5], p=ratios)) < len(atrial_times):
            recovery_s = atrial_times[index] - self._time_s
            delay_s = decrement_s * np.exp((0.3 - recovery_s) / 0.25) * rng.lognormal(0, 0.25)
            self._add_beat(max(recovery_s + min(delay_s, 0.2), 0.3), FLUTTER, None)
