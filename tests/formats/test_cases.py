"""Files from public projects that a reader once refused or misread, with their known values."""

import numpy as np
import pytest

import heartglass as hg
from heartglass.ecg.leads import LIMB, STANDARD

ADC_STEP = "4.44uV"
# File name -> options, leads (or their count), rate in Hz, seconds, heart rate.
READABLE = {
    "paper3x4.hea": ({}, STANDARD, 500, 10, 64),
    "aecg_two_sequence_sets.xml": ({}, STANDARD, 500, 10, None),
    "polar_rate_rows_mixed_in.csv": ({"unit": "uV", "fs": 130}, 1, 130, 5621 / 130, 79),
    "sixteen_samples_per_row.csv": ({"unit": "0.38147uV"}, 1, 125, 234 * 16 / 125, 68),
    "time_once_per_packet.csv": ({"fs": 130}, 1, 130, 30, 68),
    "arduino_millis.csv": ({"unit": ADC_STEP}, 1, 976.56, 15_000 / 976.56, None),
    "epoch_date_column.csv": ({"unit": "uV"}, 1, 512, 7000 / 512, 67),
    "unit_in_time_cells.csv": ({}, ("I", "II", "V5"), 250, 10, 64),
    "shimmer.csv": ({"fs": 1000}, ("I", "II"), 1000, 7, 73),
    "samples_in_one_row.txt": ({"fs": 100, "unit": ADC_STEP}, 1, 100, 35.89, None),
    "withings_signal.csv": ({"unit": "uV"}, 1, 300, 30, 68),
    "opensignals.txt": ({"unit": "0.04486uV"}, 1, 200, 11.85, 58),
    "opensignals.h5": ({"unit": "0.04486uV"}, 1, 1000, 20.4, 84),
    "ecgkit_struct.mat": ({}, STANDARD, 250, 10, 53),
    "first_sample_zero.scp": ({}, STANDARD, 1000, 10, 60),
    "trailing_bytes.edf": ({}, 1, 500, 10, 64),
    "other_channel_blank_range.edf": ({}, 1, 500, 10, 64),
    "no_preamble.dcm": ({}, STANDARD, 500, 10, 64),
    "c4.hea": ({}, ("II", "V5"), 500, 10, 64),
    "cardiosoft.xml": ({}, STANDARD, 500, 10, 74),
    "fhir_observation.json": ({}, ("I",), 512, 30, 68),
    "kardia.atc": ({}, LIMB, 300, 30, None),
    "minimal.mwf": ({}, 1, 500, 10, 64),
}
PRINTED = {
    "muse.pdf": {"heart_rate": 77, "pr": 166, "qrs": 86, "qt": 454, "axis": -13},
    "schiller.pdf": {"heart_rate": 63, "pr": 170, "qrs": 94, "qt": 362, "axis": 48},
    "cardiosoft.pdf": {"heart_rate": 75, "pr": 158, "qrs": 100, "qt": 366, "axis": 69},
    "kardia_6l.pdf": {"heart_rate": 87},
}
TOLERANCES = {"heart_rate": 2, "pr": 15, "qrs": 15, "qt": 20}


def get_recorded_interval(ecg, lead):
    indices = np.flatnonzero(np.isfinite(ecg.lead(lead)))
    return indices[0] / ecg.fs, (indices[-1] + 1) / ecg.fs


@pytest.mark.parametrize("name", READABLE)
def test_leads_rate_and_duration(cases, name):
    options, leads, fs, seconds, heart_rate = READABLE[name]
    ecg = hg.read(cases / name, **options)
    assert leads in (ecg.leads, len(ecg.leads))
    assert (ecg.fs, ecg.seconds) == pytest.approx((fs, seconds), rel=1e-5)
    assert name == "paper3x4.hea" or np.isfinite(ecg.signal).all()
    assert heart_rate is None or hg.measure(ecg).heart_rate == pytest.approx(heart_rate, abs=2)


def test_amplitudes(cases, formats):
    assert np.abs(hg.read(cases / "cardiosoft.xml").signal).max() == pytest.approx(1.575)
    scp = hg.read(cases / "first_sample_zero.scp")
    assert np.ptp(scp.lead("II")) == pytest.approx(1.96, abs=0.005)
    # Lead II spans 10,456 steps, and the file's format block gives 500 nV.
    assert np.ptp(hg.read(cases / "kardia.atc").lead("II")) == pytest.approx(5.228)
    ishne = hg.read(cases / "ishne_block_offset.ecg")
    dicom = hg.read(formats / "dicom/toolkit_Example.dcm").select(["I", "V1", "V5"])
    np.testing.assert_allclose(ishne.signal, dicom.signal, atol=1e-3)


def test_lost_packet_is_a_gap(cases):
    ecg = hg.read(cases / "packet_times_one_lost.csv", fs=130)
    gap_s = np.flatnonzero(np.isnan(ecg.signal[0])) / 130
    assert (ecg.seconds, gap_s[0], len(gap_s) / 130) == pytest.approx((30, 11.23, 0.56), abs=0.01)


@pytest.mark.parametrize(
    ("name", "intervals"),
    [
        ("dicom_3x4_groups.dcm", {"II": (0, 10), "aVL": (2.5, 5), "V2": (5, 7.5), "V6": (7.5, 10)}),
        ("muse.pdf", {"I": (0, 2.5), "aVL": (2.5, 5), "V2": (5, 7.5), "V5": (0, 10)}),
        ("muse_6x2_time_offset.xml", {"aVF": (0, 5), "V1": (5, 10)}),
        ("muse_6x2_first_sample.xml", {"aVF": (0, 5), "V1": (5, 10)}),
        ("schiller.pdf", {"I": (0, 10), "V6": (0, 10)}),
        ("cardiosoft.pdf", {"I": (0, 5), "V6": (0, 5), "V4R": (0, 5)}),
        ("kardia_6l.pdf", {"I": (0, 30), "aVF": (0, 30)}),
    ],
)
def test_leads_keep_their_own_times(cases, name, intervals):
    ecg = hg.read(cases / name)
    for lead, interval in intervals.items():
        assert get_recorded_interval(ecg, lead) == pytest.approx(interval, abs=0.03)


@pytest.mark.parametrize("name", ["muse_6x2_time_offset.xml", "muse_6x2_first_sample.xml"])
def test_time_offsets_raise_no_red_flag(cases, name):
    assert not hg.interpret(hg.read(cases / name)).red_flags


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("muse_lead_off.xml", "marks all its leads as off"),
        ("dicom_channel_status.dcm", "marks all its leads as uncalibrated"),
        ("muse_median_only.xml", "only a median beat"),
    ],
)
def test_refusal_names_the_cause(cases, name, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.read(cases / name)


@pytest.mark.parametrize("name", PRINTED)
def test_pdf_measures_as_printed(cases, name, request):
    ecg = hg.read(cases / name)
    assert PRINTED[name].items() <= ecg.device.items()
    measured = hg.measure(ecg)
    if name == "muse.pdf":
        request.applymarker(pytest.mark.xfail(reason="PR and QT measure short on a 3x4 layout"))
    for key in TOLERANCES.keys() & PRINTED[name].keys():
        assert getattr(measured, key) == pytest.approx(PRINTED[name][key], abs=TOLERANCES[key]), key
