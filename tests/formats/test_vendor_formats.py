import numpy as np
import pytest

import heartglass as hg
from tests.formats import writers
from tests.formats.writers import MICROVOLTS, MILLIVOLTS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ecg.xml"


def test_device_measurements_are_dropped_when_signal_changes(path, ecg):
    writers.write_muse(path)
    assert hg.read(path).device == {"qt": 388, "axis": -90}
    assert ecg.device == {"heart_rate": 61, "pr": 161, "qrs": 75, "qt": 368, "axis": 52}
    assert ecg.select(["II"]).device == ecg.device and not ecg.with_signal(-ecg.signal).device


def test_muse_sentinel_becomes_nan(path):
    signal = MICROVOLTS.copy()
    signal[1, 5:9] = -32768
    writers.write_muse(path, signal)
    assert np.argwhere(np.isnan(hg.read(path).signal)).tolist() == [[1, k] for k in range(5, 9)]


@pytest.mark.parametrize(
    ("recorded_length", "expected_length"), [(5500, 5500), (5300, 5000), (4950, 4950)]
)
def test_philips_calibration_pulse_is_trimmed_only_if_present(
    path, recorded_length, expected_length
):
    signal = np.resize(MICROVOLTS, (2, 5500))
    signal[:, recorded_length:] = 0
    signal[:, max(recorded_length, 5350) : 5450] = 1000
    writers.write_philips(path, signal)
    np.testing.assert_allclose(hg.read(path).signal, signal[:, :expected_length] / 1000, atol=1e-6)


@pytest.mark.parametrize(("step_s", "fs"), [(0.001953, 512), (0.00768, 130.208)])
def test_aecg_keeps_a_fractional_rate_but_not_a_rounding_error(path, step_s, fs):
    writers.write_aecg(path, step_s=step_s)
    assert hg.read(path).fs == pytest.approx(fs, abs=1e-3)


def test_leads_of_different_lengths_are_rejected(path):
    writers.write_aecg(path, [MICROVOLTS[0], MICROVOLTS[1, :900]])
    with pytest.raises(hg.HeartglassError, match="differ in length"):
        hg.read(path)


def test_sequential_scp_leads_keep_their_offsets(tmp_path):
    writers.write_scp(tmp_path / "1.2.3", starts=(1, 1001))
    signal = hg.read(tmp_path / "1.2.3").signal
    np.testing.assert_allclose([signal[0, :1000], signal[1, 1000:]], MILLIVOLTS, atol=1e-6)
    assert np.isnan(signal).sum() == 2000


@pytest.mark.parametrize(("name", "offset"), [("muse.xml", -200), ("a.scp", -200), ("a.ecg", 272)])
def test_one_changed_byte_fails_the_checksum(tmp_path, name, offset):
    data = bytearray((path := writers.write_example(tmp_path, name)).read_bytes())
    data[offset] = ord("A") + (data[offset] == ord("A"))
    path.write_bytes(data)
    with pytest.raises(hg.HeartglassError, match="checksum"):
        hg.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("root", ["RestingECG", "restingecgdata", "AnnotatedECG"])
def test_xml_entities_are_rejected(path, root, encoding):
    path.with_name("other.txt").write_text("private")
    for entity in ('"ha"', 'SYSTEM "other.txt"'):
        path.write_text(f"<!DOCTYPE r [<!ENTITY a {entity}>]><{root}>&a;</{root}>", encoding)
        with pytest.raises(hg.HeartglassError, match="XML entities"):
            hg.read(path)


def test_unknown_xml_error_lists_supported_formats(path):
    path.write_text("<HealthData/>")
    with pytest.raises(hg.HeartglassError, match="not GE MUSE, GE CardioSoft"):
        hg.read(path)
