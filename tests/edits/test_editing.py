import numpy as np
import pytest
from scipy.signal import find_peaks

import heartglass as hg
from tests.synthetic import synthesize_ecg

ALL_EDITS = [
    {"pr": 260}, {"pr": 100}, {"qrs": 130}, {"qt": 470}, {"qtc": 480}, {"rate": 110}, {"rate": 40},
    {"axis": -60}, {"rhythm": "regular"}, {"rhythm": "irregular"}, {"p_wave": "absent"},
    {"p_wave": "normal"}, {"qrs_shape": 1.8}, {"qrs_shape": "normal"}, {"st": "normal"},
    {"st": 0.2, "leads": "inferior"}, {"t_wave": "inverted", "leads": ["III"]},
    {"t_wave": "normal"}, {"pr": 240, "sham": True},
]  # fmt: skip
TOLERANCES = {"pr": 10, "qrs": 10, "qtc": 14, "heart_rate": 3, "axis": 10}


@pytest.fixture(scope="module")
def before(ecg):
    return hg.measure(ecg)


@pytest.mark.parametrize("change", ALL_EDITS, ids=str)
def test_edit_preserves_einthoven_relation_and_continuity(ecg, before, change):
    edited = hg.edit(ecg, beats=before.beats, **change)
    i, ii, iii, avr, avl, avf = edited.signal[:6]
    np.testing.assert_allclose(iii, ii - i, atol=1e-5)
    np.testing.assert_allclose(avr + avl + avf, 0, atol=1e-5)
    assert (edited.signal.shape, edited.leads, edited.age) == (ecg.signal.shape, ecg.leads, ecg.age)
    assert np.abs(edited.signal - ecg.signal).max() > 0.02
    assert np.abs(np.diff(edited.signal)).max() < 2 * np.abs(np.diff(ecg.signal)).max()


@pytest.mark.parametrize(
    ("change", "targets"),
    [
        ({"pr": 260}, {"pr": 260}),
        ({"qtc": 480}, {"qtc": 480}),
        ({"rate": 95}, {"heart_rate": 95}),
        ({"rate": 42}, {"heart_rate": 42}),
        ({"axis": -60}, {"axis": -60}),
        ({"rate": 95, "sham": True}, {}),
        ({"qrs": 120, "sham": True}, {}),
        ({"rhythm": "irregular", "sham": True}, {}),
    ],
    ids=str,
)
def test_edit_reaches_target_and_preserves_other_measurements(ecg, before, change, targets):
    after = hg.measure(hg.edit(ecg, **change))
    for name, tolerance in TOLERANCES.items():
        expected = targets.get(name, getattr(before, name))
        assert getattr(after, name) == pytest.approx(expected, abs=tolerance), name


def test_qrs_edit_preserves_jt(ecg, before):
    after = hg.measure(hg.edit(ecg, qrs=115))
    assert after.qrs == pytest.approx(115, abs=10)
    assert after.qt - after.qrs == pytest.approx(before.qt - before.qrs, abs=10)


def test_pr_edit_matches_synthetic_ecg():
    short, long = synthesize_ecg(pr=150, noise=0), synthesize_ecg(pr=250, noise=0)
    edited = hg.edit(short, pr=hg.measure(short).pr + 100)
    np.testing.assert_allclose(edited.signal, long.signal, atol=0.02)


def test_rhythm_edits_match_scipy_peak_detection(ecg):
    def detect_rr_intervals(edited):
        return np.diff(find_peaks(edited.lead("V5"), height=1.2, distance=250)[0]) / ecg.fs

    irregular = hg.edit(ecg, rhythm="irregular")
    assert detect_rr_intervals(irregular).std() > 0.1
    assert detect_rr_intervals(irregular).mean() == pytest.approx(
        detect_rr_intervals(ecg).mean(), abs=0.005
    )
    assert detect_rr_intervals(hg.edit(irregular, rhythm="regular")).std() < 0.006


def test_p_waves_can_be_removed_and_restored(ecg):
    without = hg.edit(ecg, p_wave="absent")
    assert hg.measure(without).p_share == 0
    assert hg.measure(hg.edit(without, p_wave="normal")).pr == pytest.approx(160, abs=15)


def test_territory_edit_preserves_other_leads_and_has_reciprocal_change(ecg, before):
    edited = hg.edit(ecg, st=0.25, leads="inferior")
    after = hg.measure(edited, beats=before.beats).leads
    assert after["aVF"].st_60 == pytest.approx(0.25, abs=0.02)
    assert after["aVL"].st_60 < before.leads["aVL"].st_60 - 0.08
    np.testing.assert_allclose(
        edited.select(["I", "V2"]).signal, ecg.select(["I", "V2"]).signal, atol=1e-5
    )


def test_single_unnamed_lead_can_be_edited(ecg):
    strip = hg.Ecg(ecg.lead("II"), ecg.fs, ["ecg"])
    assert hg.measure(hg.edit(strip, pr=240, t_wave="normal")).pr == pytest.approx(240, abs=12)
    with pytest.raises(hg.HeartglassError, match="two limb leads"):
        hg.edit(strip, axis=0)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"pr": None}, {"pr": 160}, "cannot be measured"),
        ({"rate": 120, "pr": 130}, {"qt": 600}, "next QRS"),
        ({"rate": 120, "pr": 130}, {"pr": 450}, "beat before"),
        ({}, {"pr": 0.16}, "from 80 to 600 ms"),
        ({}, {"pr": float("nan")}, "from 80 to 600 ms"),
        ({}, {"pr": "long"}, "must be a number"),
        ({}, {"PR": 160}, "Did you mean 'pr'"),
        ({}, {"pr": 200, "leads": "inferior"}, "same in all leads"),
        ({}, {"st": 0.2, "leads": "posterior"}, "leads must be one of"),
        ({}, {}, "at least one"),
    ],
)
def test_invalid_edit_raises(options, change, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.edit(synthesize_ecg(**options), **change)
