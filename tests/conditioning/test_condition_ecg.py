from dataclasses import replace

import numpy as np
import pytest

import heartglass as hg
from benchmarks.accuracy.signal_faults import (
    add_calibration_pulse,
    add_from,
    add_spikes,
    convert_to_3x4,
    overwrite_samples,
)
from heartglass.clinical.quality import assess_quality
from heartglass.conditioning import condition_ecg
from heartglass.ecg.filters import resample
from heartglass.edits.electrodes import drop_lead
from tests.synthetic import make_onsets, synthesize_ecg

ALL = slice(None)


def get_problems(ecg):
    return {problem.kind: problem for problem in condition_ecg(ecg).problems}


def get_invalid_seconds(ecg):
    return np.isnan(condition_ecg(ecg).ecg.signal).sum(axis=1) / ecg.fs


def resample_ecg(ecg, fs):
    return replace(ecg, signal=resample(ecg.signal, ecg.fs, fs), fs=fs)


def test_clean_ecg_is_returned_unchanged(ecg):
    result = condition_ecg(ecg)
    assert (result.ecg, result.problems, result.spikes) == (ecg, (), ())


@pytest.mark.parametrize("function", [hg.measure, hg.delineate])
@pytest.mark.parametrize("argument", ["ecg.csv", np.zeros((12, 5000))])
def test_path_or_array_raises_clear_error(function, argument):
    with pytest.raises(hg.HeartglassError, match=r"hg\.read"):
        function(argument)


def test_zero_padding_does_not_change_measurements(ecg):
    padded = replace(ecg, signal=np.pad(ecg.signal, ((0, 0), (1500, 1500))))
    assert get_problems(padded).keys() == {"padding"}
    expected, actual = hg.measure(ecg), hg.measure(padded)
    for name in ("heart_rate", "pr", "qrs", "qt", "axis"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), abs=4)


@pytest.mark.parametrize("seconds", [0.4, 3])
def test_zeros_are_masked_like_nan(ecg, seconds):
    zeros, gap = (overwrite_samples(ecg, ALL, 4, 4 + seconds, value) for value in (0, np.nan))
    np.testing.assert_array_equal(condition_ecg(zeros).ecg.signal, gap.signal)
    assert hg.measure(zeros).heart_rate == pytest.approx(61, abs=2)


def test_flat_ending_is_reported_with_its_duration(ecg):
    problem = get_problems(overwrite_samples(ecg, ALL, 3, 10, 0))["flat"]
    assert problem.spans[0] == pytest.approx((3, 10), abs=0.01) and "7 s" in problem.text


@pytest.mark.parametrize("noise_mv", [0, 0.005, 0.03, 0.6])
def test_lead_without_ecg_is_masked_and_named(ecg, noise_mv):
    noise = np.random.default_rng(0).normal(0, noise_mv, ecg.samples)
    measurements = hg.measure(overwrite_samples(ecg, ecg.leads.index("V3"), 0, 10, noise))
    quality = assess_quality(measurements)
    assert quality.readable and quality.affected_leads == {"V3"}
    assert set(ecg.leads) - set(measurements.leads) == {"V3"}


def test_leads_derived_from_a_flat_interval_are_masked(ecg):
    faulty = overwrite_samples(ecg, ALL, 2, 6, drop_lead(ecg, "I").crop(2, 6).signal)
    assert set(get_problems(faulty)["flat"].leads) == {"I", "III", "aVR", "aVL", "aVF"}


def test_asystole_and_fibrillation_stay_valid():
    rng, times = np.random.default_rng(0), np.arange(2500) / 500
    phase = 2 * np.pi * (4 * times + 0.3 * np.sin(3 * times))
    for episode in (0, np.outer(rng.uniform(0.5, 2.5, 12), np.sin(phase))):
        faulty = overwrite_samples(
            synthesize_ecg(), ALL, 5, 10, episode + rng.normal(0, 0.005, (12, 2500))
        )
        assert not np.isnan(hg.measure(faulty).ecg.signal[:, 2600:]).any()


@pytest.mark.parametrize("step_mv", [4, -20])
def test_step_masks_at_most_its_duration_and_keeps_other_beats(ecg, step_mv):
    faulty = add_from(ecg, 4.05, np.full((8, 1000), float(step_mv)))
    assert 0 < get_invalid_seconds(faulty).max() <= 1.2
    expected, actual = hg.delineate(ecg).r_peak, hg.delineate(faulty).r_peak
    outside = expected[(expected < 3.7) | (expected > 5.4)]
    assert np.abs(outside[:, None] - actual).min(axis=1).max() < 0.01


@pytest.mark.parametrize("fs", [100, 500])
def test_calibration_pulse_is_masked(ecg, fs):
    faulty = resample_ecg(add_calibration_pulse(ecg), fs)
    ((start, stop),) = get_problems(faulty)["calibration"].spans
    assert 9.5 < start < 9.7 and stop > 9.9


@pytest.mark.parametrize(("fs", "hz"), [(1000, 50.1), (500, 59.9), (250, 50), (100, 60)])
def test_mains_hum_is_removed(ecg, fs, hz):
    ecg = resample_ecg(ecg, fs)
    hum = 0.3 * np.sin(2 * np.pi * hz * np.arange(ecg.samples) / fs + 1)
    result = condition_ecg(ecg.with_signal(ecg.signal + hum))
    assert f"{hz:.0f} Hz" in result.problems[0].text
    assert (result.ecg.signal - ecg.signal).std() < 0.015


@pytest.mark.parametrize("fs", [250, 500, 1000])
@pytest.mark.parametrize(("lead_s", "chamber"), [(0.01, "ventricular"), (0.18, "atrial")])
def test_spikes_are_removed_and_assigned_to_a_chamber(fs, lead_s, chamber):
    ecg, times = synthesize_ecg(fs=fs), make_onsets(70) - lead_s
    measurements = hg.measure(add_spikes(ecg, times, np.random.default_rng(0)))
    pacing = assess_quality(measurements).pacing
    np.testing.assert_allclose(getattr(pacing, chamber), times, atol=0.005)
    assert np.abs(measurements.ecg.signal - ecg.signal).max() < 0.1


def test_spike_without_qrs_is_uncaptured():
    onsets = make_onsets(70)
    ecg = synthesize_ecg(onsets=np.delete(onsets, [4, 5]))
    paced = add_spikes(ecg, onsets - 0.01, np.random.default_rng(0))
    uncaptured = assess_quality(hg.measure(paced)).pacing.uncaptured
    np.testing.assert_allclose(uncaptured, onsets[4:6] - 0.01, atol=0.005)


def test_isolated_impulses_are_not_pacing(ecg):
    assert not condition_ecg(add_spikes(ecg, [1.1, 4.3, 4.9], np.random.default_rng(0))).spikes


@pytest.mark.parametrize("rhythm_lead", [None, "II"])
@pytest.mark.parametrize("rate", [48, 70, 95])
def test_3x4_layout_has_the_true_measurements(rate, rhythm_lead):
    ecg = synthesize_ecg(rate, axis=20)
    expected, actual = hg.measure(ecg), hg.measure(convert_to_3x4(ecg, rhythm_lead))
    assert actual.heart_rate == pytest.approx(rate, abs=2)
    assert actual.axis == pytest.approx(20, abs=5)
    for lead, wave in expected.leads.items():
        assert actual.leads[lead].qrs == pytest.approx(wave.qrs, abs=0.05)
    assert not assess_quality(actual).affected_leads


def test_random_masks_keep_shape_and_never_unmask(ecg):
    rng, ecg = np.random.default_rng(0), resample_ecg(ecg, 250)
    for _ in range(25):
        faulty = ecg.crop(0, rng.uniform(0.6, 10)).select(ecg.leads[: rng.choice([1, 2, 6, 12])])
        for _ in range(rng.integers(1, 5)):
            rows = rng.random(len(faulty.leads)) < rng.choice([0.3, 1])
            span = np.sort(rng.uniform(0, 10, 2))
            faulty = overwrite_samples(faulty, rows, *span, rng.choice([0, np.nan, 30]))
        measurements = hg.measure(faulty)
        assert np.isnan(measurements.ecg.signal[np.isnan(faulty.signal)]).all()
        assert np.isfinite([wave.qrs for wave in measurements.leads.values()]).all()
        quality = assess_quality(measurements)
        assert quality.readable != any(problem.blocking for problem in quality.problems)


@pytest.mark.parametrize("polarity", [1, -1])
def test_pointed_r_waves_are_not_pacing_spikes(polarity):
    distances_s = np.abs(np.arange(5000)[:, None] / 500 - np.arange(0.5, 10, 0.9)).min(axis=1)
    signal = polarity * np.interp(distances_s, [0, 0.004, 0.03], [0.9, 0.5, 0])
    assert not condition_ecg(hg.Ecg(signal[None], 500, ("II",))).spikes


def test_3x4_layout_is_not_described_as_one_gap_in_all_leads(ecg):
    assert "at different times" in get_problems(convert_to_3x4(ecg, None))["missing"].text


def test_disconnected_chest_leads_do_not_make_the_limb_leads_noisy(cases):
    problems = get_problems(hg.edit(hg.read(cases / "limb_leads_only.edf"), qrs=130))
    assert "noisy" not in problems and len(problems["flat"].leads) == 6
