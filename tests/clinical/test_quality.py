from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from benchmarks.accuracy.signal_faults import simulate_pulse_wave, simulate_respiration
from heartglass.clinical.quality import assess_quality
from heartglass.ecg.filters import resample
from heartglass.edits.electrodes import misplace_electrodes


def find_problems(ecg):
    return {problem.kind: problem.leads for problem in assess_quality(hg.measure(ecg)).problems}


def transform_v2(ecg, transform):
    signal = ecg.signal.copy()
    signal[7] = transform(signal[7])
    return ecg.with_signal(signal)


def test_clean_ecg_passes(ecg):
    assert find_problems(ecg) == {}


@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("flat", lambda x: 0 * x + 0.4),
        ("flat", lambda x: np.where(np.arange(len(x)) > len(x) // 2, 0, x)),
        ("missing", lambda x: x * np.nan),
        ("missing", lambda x: np.where(np.arange(len(x)) < 900, np.nan, x)),
        ("clipped", lambda x: np.clip(x, -0.4, 0.4)),
        ("noisy", lambda x: x + np.random.default_rng(0).normal(0, 0.6, len(x))),
    ],
)
def test_corrupted_lead_is_reported(ecg, kind, transform):
    assert find_problems(transform_v2(ecg, transform)) == {kind: ("V2",)}


@pytest.mark.parametrize("factor", [1000, 200, 0.1, 0.001])
def test_wrong_unit_is_reported_and_rate_is_measured(ecg, factor):
    wrong = ecg.with_signal(ecg.signal * factor)
    assert set(find_problems(wrong)) == {"unit"}
    assert hg.measure(wrong).heart_rate == pytest.approx(61, abs=1)


def test_arm_electrode_reversal_is_reported(ecg):
    assert set(find_problems(misplace_electrodes(ecg, "RA/LA"))) == {"reversal"}


def test_mislabelled_limb_leads_are_reported(ecg):
    leads = ("I", "II", "aVR", "III", *ecg.leads[4:])
    assert "limb-leads" in find_problems(replace(ecg, leads=leads))


def test_pure_noise_fails_quality_check(ecg):
    noise = np.random.default_rng(0).normal(0, 0.3, ecg.signal.shape)
    assert find_problems(ecg.with_signal(noise))


def test_low_sampling_rate_is_reported(ecg):
    assert "sampling" in find_problems(replace(ecg, signal=resample(ecg.signal, ecg.fs, 64), fs=64))


@pytest.mark.parametrize("simulate", [simulate_pulse_wave, simulate_respiration])
@pytest.mark.parametrize("seed", [0, 1, 2, 9, 10])
def test_pulse_wave_and_respiration_are_not_an_ecg(simulate, seed):
    wave = hg.Ecg(simulate(np.random.default_rng(seed)), 500, ["II"])
    assert "not-ecg" in find_problems(wave)


def test_sinusoidal_tachycardia_is_an_ecg():
    wave = np.sin(2 * np.pi * 2.5 * np.arange(5000) / 500)
    assert "not-ecg" not in find_problems(hg.Ecg(wave, 500, ["II"]))


def test_large_qrs_in_some_leads_is_not_a_wrong_unit(data):
    ecg = hg.read(next((data / "chapman").rglob("JS00025.hea")))
    assert assess_quality(hg.measure(ecg)).readable
