import tracemalloc

import edfio
import numpy as np
import pytest
from ecgdatakit.parsing.parsers.ishne_holter import ISHNEHolterParser

import heartglass as hg
from heartglass.formats import detect_format_name
from heartglass.formats.registry import open_stream
from tests.formats import writers
from tests.formats.writers import MICROVOLTS, MILLIVOLTS


def test_ishne_matches_ecgdatakit(formats):
    reference_leads = ISHNEHolterParser().parse(path := formats / "ishne/ECG_P28.01.ecg").leads
    ecg = hg.read(path)
    assert list(ecg.leads) == [lead.label for lead in reference_leads]
    microvolts = [lead.to_physical().samples for lead in reference_leads]
    np.testing.assert_allclose(ecg.signal * 1000, microvolts, rtol=1e-6)


def test_ishne_with_unnamed_leads_lead_fault_and_total_sample_count(tmp_path):
    signal = MICROVOLTS.copy()
    signal[0, 7] = -32768
    writers.write_ishne(tmp_path / "a.dat", signal, codes=(0, 1), declared_count=2000)
    ecg = hg.read(tmp_path / "a.dat")
    assert (ecg.leads, ecg.samples) == (("ECG 1", "ECG 2"), 1000)
    assert np.argwhere(np.isnan(ecg.signal)).tolist() == [[0, 7]]


def test_ecg_file_that_is_not_ishne(tmp_path):
    (tmp_path / "r.ecg").write_bytes(MICROVOLTS.tobytes())
    with pytest.raises(hg.HeartglassError, match="not ISHNE"):
        hg.read(tmp_path / "r.ecg")
    writers.write_wfdb(tmp_path / "r.hea")
    assert detect_format_name(tmp_path / "r.ecg") == "WFDB"


@pytest.mark.parametrize(
    ("labels", "leads"),
    [
        (("Lead I", "ii", "Resp chest"), ("I", "II")),
        (("DI", "MLII"), ("I", "II")),
        (("C1", "C2"), ("V1", "V2")),
        (("C3", "C4", "Fp1", "Chin", "EKG LA-RA"), ("I",)),
        (("C3", "C4", "ECG"), ("ECG",)),
        (("C3", "Flow", "ECG"), ("ECG",)),
        (("EEG C3-REF", "EEG EKG1-REF"), ("ECG",)),
        (("ECG LA-RA", "ECG HR"), ("I",)),
    ],
)
def test_edf_keeps_only_the_ecg(tmp_path, labels, leads):
    slow = edfio.EdfSignal(np.arange(4.0), 2, label="ECG Impedance", physical_dimension="Ohm")
    writers.write_edf(tmp_path / "a.edf", labels, [slow])
    assert hg.read(tmp_path / "a.edf").leads == leads


def test_edf_keeps_a_fractional_rate(tmp_path):
    writers.write_edf(tmp_path / "a.edf", seconds=1.6)
    assert hg.read(tmp_path / "a.edf").fs == 156.25


def write_patched_edf(path, *changes):
    writers.write_edf(path)
    data = path.read_bytes()
    for old, new in changes:
        assert data.count(old) == 1 and len(old) == len(new)
        data = data.replace(old, new)
    path.write_bytes(data)
    return path


EMPTY_ANNOTATIONS = [
    (stamp, b"\0" * len(stamp))
    for stamp in (b"+%s\x14\x14" % time for time in (b"0", b"0.5", b"1", b"1.5"))
]
DISCONTINUOUS = (b"DF+C", b"DF+D")


@pytest.mark.parametrize(
    "changes", [EMPTY_ANNOTATIONS, [(b"4       0.5", b"-1      0.5")], [DISCONTINUOUS]]
)
def test_edf_with_an_empty_annotation_channel_or_no_count_or_no_real_gap(tmp_path, changes):
    ecg = hg.read(write_patched_edf(tmp_path / "a.edf", *changes))
    np.testing.assert_allclose(ecg.signal, MILLIVOLTS, atol=1e-6)


def test_initial_in_free_text_is_not_parsed_as_sex(tmp_path):
    path = write_patched_edf(tmp_path / "a.edf", (b"X F 23-JUL-1961", b"Mary M Sample  "))
    assert hg.read(path).sex is None


@pytest.mark.parametrize("name", ["a.edf", "a.bdf"])
def test_discontinuity_becomes_nan(tmp_path, name):
    path = write_patched_edf(tmp_path / name, DISCONTINUOUS, (b"+1.5\x14", b"+2.7\x14"))
    expected = np.insert(MILLIVOLTS, [750] * 600, np.nan, axis=1)
    np.testing.assert_allclose(hg.read(path).signal[:, :1600], expected, atol=1e-6)
    np.testing.assert_allclose(
        open_stream(path).crop(1.4, 2.9).signal, expected[:, 700:1450], atol=1e-6
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([DISCONTINUOUS, *EMPTY_ANNOTATIONS], "times are missing"),
        ([DISCONTINUOUS, (b"+1.5\x14\x14\0", b"+99999\x14")], "gaps would take"),
        ([(b"4       0.5", b"999999990.5")], "99,999,999 data records"),
        ([(b"4       0.5", b"3       0.5")], "holds 4"),
    ],
)
def test_inconsistent_edf_is_rejected(tmp_path, changes, message):
    with pytest.raises(hg.HeartglassError, match=message):
        hg.read(write_patched_edf(tmp_path / "a.edf", *changes))


@pytest.mark.parametrize("name", ["a.ecg", "a.bdf"])
def test_time_range_of_long_file_has_low_peak_memory(tmp_path, name):
    path, signal = tmp_path / name, np.tile(MICROVOLTS, 1500)
    if name == "a.ecg":
        writers.write_ishne(path, signal)
    else:
        ranges = {"physical_range": (-2000, 2000), "digital_range": (-2000, 2000)}
        lead = edfio.BdfSignal(signal[0] * 1.0, 500, label="I", physical_dimension="uV", **ranges)
        edfio.Bdf([lead]).write(path)
    tracemalloc.start()
    strip = hg.read(f"{path}#t=2000,2002")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(strip.lead("I"), MILLIVOLTS[0], atol=1e-6)
    assert peak < path.stat().st_size / 10
