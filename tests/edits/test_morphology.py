"""Q, R and S edits, inserted arrhythmias, and edits of ECGs with masked samples."""

import numpy as np
import pytest

import heartglass as hg
from heartglass.edits.editing import edit_trace
from tests.synthetic import mask_as_printout, synthesize_ecg


@pytest.fixture(scope="module")
def synthetic():
    ecg = synthesize_ecg(60, fs=250)
    return ecg, hg.delineate(ecg)


@pytest.mark.parametrize(("wave", "height"), [("r", 0.9), ("s", 0.4), ("q", 0.3), ("r", 0)])
def test_wave_height_is_set_in_one_lead(synthetic, wave, height):
    ecg, beats = synthetic
    edited = hg.edit(ecg, leads=["V2"], beats=beats, **{f"{wave}_wave": height})
    measured = hg.measure(edited, beats=beats).leads["V2"]
    assert getattr(measured, wave) == pytest.approx(height, abs=0.04)
    np.testing.assert_allclose(np.delete(edited.signal - ecg.signal, 7, axis=0), 0, atol=1e-5)


def test_r_wave_is_inserted_into_qs_complex(synthetic):
    ecg, beats = synthetic
    qs = hg.edit(ecg, r_wave=0, leads=["V2"], beats=beats)
    assert hg.measure(qs, beats=beats).leads["V2"].q > 1
    restored = hg.measure(hg.edit(qs, r_wave=0.3, leads=["V2"], beats=beats), beats=beats)
    assert (restored.leads["V2"].q, restored.leads["V2"].r) == pytest.approx((0, 0.3), abs=0.04)


def test_delta_wave_shortens_pr_and_widens_qrs(synthetic):
    before, after = hg.measure(synthetic[0]), hg.measure(hg.edit(synthetic[0], delta_wave=50))
    assert after.pr == pytest.approx(before.pr - 50, abs=20)
    assert after.qrs == pytest.approx(before.qrs + 50, abs=20)


def test_flutter_waves_have_requested_frequency(synthetic):
    ecg, beats = synthetic
    change = hg.edit(ecg, flutter=300, beats=beats).lead("aVF") - ecg.lead("aVF")
    frequencies = np.fft.rfftfreq(ecg.samples, 1 / ecg.fs)
    assert frequencies[np.abs(np.fft.rfft(change)).argmax()] == pytest.approx(5, abs=0.1)


def test_ectopic_beat_is_single_premature_and_compensated(synthetic):
    beats = hg.delineate(hg.edit(synthetic[0], ectopic_beat=4.5))
    assert np.flatnonzero(~beats.typical).tolist() == [4]
    coupling_s, pause_s = np.diff(beats.qrs_on[3:6])
    assert coupling_s < 0.7 and coupling_s + pause_s == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("change", [{"rate": 90}, {"pr": 240}, {"t_wave": -1}, {"r_wave": 1}])
def test_edit_preserves_mask_and_matches_edit_of_complete_ecg(synthetic, change):
    ecg, beats = synthetic
    masked = mask_as_printout(ecg)
    edited = hg.edit(masked, beats=beats, **change)
    np.testing.assert_array_equal(np.isnan(edited.signal), np.isnan(masked.signal))
    expected = hg.edit(ecg, beats=beats, **change)
    assert np.nanmax(np.abs(edited.signal - expected.signal)) < 0.25


@pytest.mark.parametrize("change", [{"pr": 280}, {"p_wave": 0}, {"t_wave": 0}, {"rate": 40}])
def test_edit_preserves_noise_level_between_qrs_complexes(synthetic, change):
    ecg, beats = synthetic
    noise = np.random.default_rng(0).normal(0, 0.02, ecg.signal.shape)
    noisy = ecg.with_signal(ecg.signal + noise).select(["V5"])
    slopes = np.diff(hg.edit(noisy, beats=beats, **change).signal[0])
    # The standard deviation of the slope in each 80 ms window would be 0 on a straight segment.
    levels = slopes[: len(slopes) // 20 * 20].reshape(-1, 20).std(axis=1)
    assert np.percentile(levels, 3) > 0.5 * 0.02 * np.sqrt(2)


def test_qrs_and_axis_edits_preserve_start_of_qrs(synthetic):
    ecg, beats = synthetic
    times = np.arange(ecg.samples)[:, None] / ecg.fs - beats.qrs_on
    is_start = ((times > 0) & (times < 0.018)).any(axis=1)
    for change in ({"qrs": 160}, {"axis": -70}):
        difference = hg.edit(ecg, beats=beats, **change).signal - ecg.signal
        assert np.abs(difference[:, is_start]).max() < 0.05 * np.abs(difference).max()


def test_t_wave_of_beat_before_the_record_is_edited():
    ecg = synthesize_ecg(60, fs=250).crop(0.65, 9)
    assert ecg.lead("V5")[:60].max() > 0.2
    assert hg.edit(ecg, t_wave="inverted").lead("V5")[:60].min() < -0.15


@pytest.mark.parametrize(
    ("insertion", "removal"),
    [
        ({"delta_wave": 60}, {"delta_duration": 0}),
        ({"flutter": 300}, {"flutter_height": 0, "p_wave": "normal"}),
        ({"ectopic_beat": 4.5}, {"ectopic_count": 0}),
    ],
)
def test_removal_of_pattern_restores_original(synthetic, insertion, removal):
    ecg, beats = synthetic
    trace = edit_trace(ecg, leads=None, sham=False, seed=0, beats=beats, **insertion)
    inserted, restored = trace.ecg, hg.edit(trace.ecg, beats=trace.beats, **removal)
    errors = [np.std(x.lead("II") - ecg.lead("II")) for x in (inserted, restored)]
    assert errors[1] < 0.7 * errors[0]


def test_requested_values_hold_when_edits_are_combined(synthetic):
    options = {"leads": None, "sham": False, "seed": 0, "beats": synthetic[1]}
    timing = edit_trace(synthetic[0], **options, delta_wave=40, qrs=120, pr=160).timing
    assert (timing.qrs, timing.pr) == pytest.approx((120, 160), abs=2)
    beats = hg.delineate(hg.edit(synthetic[0], ectopic_count=2, rhythm="regular", rate=70))
    assert np.sum(np.diff(beats.qrs_on) < 0.8 * 60 / 70) == 2


def test_ectopic_count_is_reached_or_refused(synthetic):
    ecg, beats = synthetic
    for count in range(1, 5):
        rr_s = np.diff(hg.delineate(hg.edit(ecg, beats=beats, ectopic_count=count)).qrs_on)
        assert np.sum(rr_s < 0.8) == count
    with pytest.raises(hg.HeartglassError, match="ectopic_count must be at most 4"):
        hg.edit(ecg, beats=beats, ectopic_count=7)
