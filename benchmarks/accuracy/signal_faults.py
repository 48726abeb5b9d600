"""Percent of normal ECGs that are read correctly after each simulated recording fault."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import load_ptbxl_fold, read_ecgs
from heartglass.conditioning.placements import undo_misplacement
from heartglass.datasets.recorded_noise import load_nstdb_noise
from heartglass.ecg.filters import resample
from heartglass.edits.electrodes import get_independent_lead_basis, misplace_electrodes
from heartglass.edits.noise import add_power_line_noise
from heartglass.interpretation.reading import read_statements
from heartglass.interpretation.statements.statement import Section

FS = 500
_RHYTHM_SECTIONS = {Section.RHYTHM, Section.ECTOPY}
# Statements that a normal ECG may gain when fewer beats or leads are read.
_BENIGN_CODES = {"SR", "SBRAD", "SARRH", "NORM", "BORDERLINE"}


def overwrite_samples(ecg, rows, start_s, stop_s, values):
    signal = ecg.signal.copy()
    signal[rows, round(start_s * ecg.fs) : round(stop_s * ecg.fs)] = values
    return replace(ecg, signal=signal)


def add_from(ecg, start_s, values):
    """Add (8 independent leads, samples) `values`, and keep the limb leads consistent."""
    signal, start = ecg.signal.copy(), round(start_s * ecg.fs)
    signal[:, start : start + values.shape[1]] += get_independent_lead_basis(ecg.leads)[1] @ values
    return replace(ecg, signal=signal)


def add_spikes(ecg, times_s, rng):
    signal = ecg.signal.copy()
    direction = get_independent_lead_basis(ecg.leads)[1] @ rng.normal(size=8)
    direction *= 2 / np.abs(direction).max()
    signal[:, (np.asarray(times_s) * ecg.fs).astype(int)] += direction[:, None]
    return replace(ecg, signal=signal)


def add_calibration_pulse(ecg):
    ecg = overwrite_samples(ecg, slice(None), ecg.seconds - 0.4, ecg.seconds, 0)
    return overwrite_samples(ecg, slice(None), ecg.seconds - 0.3, ecg.seconds - 0.1, 1)


def convert_to_3x4(ecg, rhythm_lead=None):
    column = np.arange(ecg.samples) * 4 // ecg.samples
    is_shown = np.arange(12)[:, None] // 3 == column
    is_shown[np.isin(ecg.leads, rhythm_lead)] = True
    return replace(ecg, signal=np.where(is_shown, ecg.signal, np.nan))


def simulate_pulse_wave(rng):
    """A systolic and a diastolic wave in each cycle, as in a photoplethysmogram."""
    times = np.arange(10 * FS)[:, None] / FS
    period_s = 60 / rng.uniform(50, 110)
    delays = times - np.cumsum(period_s * rng.normal(1, 0.03, 25)) + 2
    waves = np.exp(-((delays / rng.uniform(0.08, 0.13)) ** 2))
    waves += rng.uniform(0.2, 0.6) * np.exp(-(((delays - 0.28) / 0.16) ** 2))
    return waves.sum(axis=1)


def simulate_respiration(rng):
    phase = 2 * np.pi * rng.uniform(0.15, 0.5) * np.arange(10 * FS) / FS
    return np.sin(phase) + 0.2 * np.sin(2 * phase + rng.uniform(0, 6))


def get_codes(reading):
    return {statement.code for statement in reading.statements}


def get_kinds(reading):
    return {problem.kind for problem in reading.quality.problems}


def has_no_false_finding(reading, clean):
    return not reading.red_flags and get_codes(reading) <= get_codes(clean) | _BENIGN_CODES


def is_read(reading, clean):
    rates = reading.measurements.heart_rate or 0, clean.measurements.heart_rate
    is_rate_close = abs(rates[0] - rates[1]) <= 0.08 * rates[1]
    return reading.quality.readable and is_rate_close and has_no_false_finding(reading, clean)


def check_faults(ecg, clean, motion, rng):
    """Yield each fault's name, its reading, and whether that is correct."""
    row = rng.integers(6, 12)
    r = read_statements(overwrite_samples(ecg, row, 0, 10, rng.normal(0, 0.005, ecg.samples)))
    is_named = r.quality.affected_leads == {ecg.leads[row]} and "normal ECG" not in r.headline
    yield "Chest lead off", r, is_named and is_read(r, clean)

    rotated = misplace_electrodes(ecg, rng.choice(["clockwise", "counter-clockwise"]))
    reversed_chest = undo_misplacement(ecg, "correct", "654321")
    for name, faulty in (("Limb rotation", rotated), ("Chest reversal", reversed_chest)):
        r = read_statements(faulty)
        # Only the rhythm and ectopy, which do not depend on the placement, may be stated.
        is_withheld = (
            not r.quality.readable and {s.section for s in r.statements} <= _RHYTHM_SECTIONS
        )
        yield name, r, "reversal" in get_kinds(r) and is_withheld and has_no_false_finding(r, clean)

    short = ecg.crop(0, 7.3)
    r = read_statements(replace(short, signal=np.pad(short.signal, ((0, 0), (735, 735)))))
    yield (
        "Zero padding",
        r,
        r.quality.readable and get_codes(r) == get_codes(read_statements(short)),
    )

    r = read_statements(overwrite_samples(ecg, slice(None), 3, 10, 0))
    is_stated = any("flat in all leads for 7 s" in p.text for p in r.quality.problems)
    yield "Flat after 3 s", r, is_stated and r.status == "no diagnosis"

    start_s = rng.uniform(1, 6)
    r = read_statements(overwrite_samples(ecg, slice(None), start_s, start_s + 3, 0))
    yield "Dropout of 3 s as zeros", r, "flat" in get_kinds(r) and has_no_false_finding(r, clean)

    starts = rng.integers(0, len(motion) - 2 * FS, 8)
    burst = motion[starts[:, None] + np.arange(2 * FS)]
    burst = (burst - burst.mean(axis=1, keepdims=True)) / burst.std(axis=1, keepdims=True)
    r = read_statements(add_from(ecg, start_s, burst * np.hanning(2 * FS) ** 0.5))
    yield "Electrode motion, 2 s at 1 mV RMS", r, has_no_false_finding(r, clean)

    r = read_statements(add_from(ecg, start_s, np.full((8, FS), 20.0)))
    lost_s = np.isnan(r.measurements.ecg.signal).any(axis=0).sum() / FS
    yield "Step of 20 mV for 1 s", r, lost_s <= 1.2 and is_read(r, clean)

    times_s = clean.measurements.beats.qrs_on - 0.02
    r = read_statements(add_spikes(ecg, times_s, rng))
    is_found = r.quality.pacing and len(r.quality.pacing.ventricular) >= len(times_s) - 1
    yield "Pacing spikes", r, bool(is_found) and not r.red_flags

    r = read_statements(add_calibration_pulse(ecg))
    yield "Calibration pulse", r, "calibration" in get_kinds(r) and is_read(r, clean)

    r = read_statements(add_power_line_noise(ecg, 0.3, rng, hz=rng.choice([50, 60])))
    yield "Mains hum of 0.3 mV", r, "mains" in get_kinds(r) and is_read(r, clean)

    for name, lead in (("3x4 layout", None), ("3x4 layout with a rhythm strip", "II")):
        r = read_statements(convert_to_3x4(ecg, lead))
        axis_error = ((r.measurements.axis or 0) - clean.measurements.axis + 180) % 360 - 180
        yield name, r, abs(axis_error) <= 15 and is_read(r, clean)

    for name, simulate in (
        ("Pulse wave", simulate_pulse_wave),
        ("Respiration", simulate_respiration),
    ):
        wave = rng.uniform(0.3, 2) * (simulate(rng) + rng.normal(0, 0.01, 10 * FS))
        r = read_statements(hg.Ecg(wave, FS, ["II"]))
        yield name, r, r.status == "no diagnosis"


def iter_normal_ecgs(data, fold):
    """Yield each ECG that is labelled and read as normal, at `FS`, with its reading."""
    table = load_ptbxl_fold(data, fold)
    for ecg in read_ecgs(table[table["NORM"]]):
        ecg = replace(ecg, signal=resample(ecg.signal, ecg.fs, FS), fs=FS)
        if (clean := read_statements(ecg)).status == "normal" and not clean.quality.problems:
            yield ecg, clean


def run_benchmark(data, fold=10, count=100):
    rng, motion = (
        np.random.default_rng(0),
        load_nstdb_noise(data / "nstdb", "motion", FS, part="test")[0],
    )
    rows = [
        (name, is_correct, reading.quality.readable, not reading.red_flags)
        for ecg, clean in islice(iter_normal_ecgs(data, fold), count)
        for name, reading, is_correct in check_faults(ecg, clean, motion, rng)
    ]
    table = pd.DataFrame(rows, columns=["Fault", "Correct", "Diagnosed", "No red flag"])
    return 100 * table.groupby("Fault", sort=False).mean()
