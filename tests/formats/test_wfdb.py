import subprocess
import sys

import numpy as np
import pytest
import wfdb

import heartglass as hg
from heartglass.formats import detect_format_name

ADC_VALUES = np.random.default_rng(0).integers(-100, 100, (600, 2))
MILLIVOLTS = ADC_VALUES.T / 200


def write_record(
    directory, name="rec", adc_values=ADC_VALUES, names=("I", "II"), storage_format="16", **options
):
    count = len(names)
    defaults = {"units": ["mV"] * count, "adc_gain": [200.0] * count, "baseline": [0] * count}
    if not np.ma.isMaskedArray(adc_values):
        defaults["missing"] = "none"
    wfdb.write_signals(
        directory / name,
        adc_values,
        fs=250,
        kind="digital",
        formats=storage_format,
        channel_names=list(names),
        **defaults | options,
    )
    return directory / f"{name}.hea"


def write_raw_record(directory, header, data=None):
    (directory / "rec.dat").write_bytes(
        ADC_VALUES.astype("<i2").tobytes() if data is None else data
    )
    (directory / "rec.hea").write_text(header)
    return directory / "rec.hea"


def make_header(
    record_line="rec 2 250 600",
    file="rec.dat",
    storage_format="16",
    gain="200/mV",
    names=("I", "II"),
):
    return "".join(
        [f"{record_line}\n", *(f"{file} {storage_format} {gain} 12 0 0 0 0 {n}\n" for n in names)]
    )


@pytest.mark.parametrize("encoding", ["classic", "json"])
@pytest.mark.parametrize("storage_format", ["16", "24", "32", "80", "212", "508", "516", "524"])
def test_every_storage_format_matches_wfdb(tmp_path, storage_format, encoding):
    adc_values = np.ma.array(ADC_VALUES, mask=ADC_VALUES > 95)
    calibration = {"adc_gain": [123.4, 0.2], "baseline": [-7, 31], "units": ["mV", "uV"]}
    path = write_record(
        tmp_path,
        adc_values=adc_values,
        storage_format=storage_format,
        header_encoding=encoding,
        **calibration,
    )
    expected = wfdb.read_record(path, layout="uniform").signals.values.T * [[1], [1e-3]]
    assert np.isnan(expected).any()
    np.testing.assert_allclose(hg.read(path).signal, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "storage_format", ["8", "61", "160", "310", "311", "16:3", "212:2", "16+24"]
)
def test_layouts_that_wfdb_cannot_write_match_wfdb(tmp_path, storage_format):
    data = np.random.default_rng(1).integers(0, 256, 2424, np.uint8).tobytes()
    frames = {"8": 1200, "310": 900, "311": 900, "212:2": 808, "16:3": 606}.get(storage_format, 600)
    path = write_raw_record(
        tmp_path, make_header(f"rec 2 250 {frames}", storage_format=storage_format), data
    )
    expected = wfdb.read_record(path, layout="uniform").signals.values.T
    np.testing.assert_allclose(hg.read(path).signal, expected, rtol=1e-6)


def test_format_16_record_imports_no_heavy_library(tmp_path):
    code = "import sys, heartglass; heartglass.read(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, write_record(tmp_path)], text=True
    )
    assert not {"wfdb", "pandas", "scipy", "pydicom"} & set(loaded.split())


@pytest.mark.parametrize(
    "header",
    [
        make_header("rec.mat 2 250 600 05-May-2020 14:50:55"),
        make_header("rec 2 250/360(12) 600 8:26:04 26/10/1994"),
        make_header("rec 2 250"),
        make_header("records/00/rec 2 250 600", file="records/00/rec.dat"),
        make_header(file="records\\rec.dat"),
        make_header(gain="200"),
        make_header(gain="0.2(0)/uV", names=("lead i", "MLII")),
        "\ufeff# a note\r\n\r\n" + make_header().replace("\n", " \r\n"),
    ],
)
def test_headers_as_datasets_write_them(tmp_path, header):
    ecg = hg.read(write_raw_record(tmp_path, header))
    assert (ecg.leads, ecg.fs) == (("I", "II"), 250)
    np.testing.assert_allclose(ecg.signal, MILLIVOLTS, rtol=1e-6)


def test_signal_file_may_be_in_subdirectory(tmp_path):
    (tmp_path / "signals").mkdir()
    write_record(tmp_path / "signals", storage_format="212")
    (tmp_path / "top.hea").write_text(make_header(file="signals/rec.dat", storage_format="212"))
    np.testing.assert_allclose(hg.read(tmp_path / "top.hea").signal, MILLIVOLTS, rtol=1e-6)


@pytest.mark.parametrize("name", ["a.1", "a.1.hea", "a.1.atr", "rec.dat"])
def test_any_file_of_a_record_or_its_stem_opens_it(tmp_path, name):
    write_raw_record(tmp_path, make_header()).rename(tmp_path / "a.1.hea")
    (tmp_path / "a.1.atr").touch()
    assert detect_format_name(tmp_path / name) == "WFDB"
    assert hg.read(tmp_path / name).samples == 600


def test_leads_keep_the_highest_rate_and_other_signals_are_dropped(tmp_path):
    def make_sine(per_frame):
        return np.rint(200 * np.sin(np.arange(300 * per_frame) / per_frame / 10)).astype(int)

    path = write_record(
        tmp_path,
        adc_values=[make_sine(4), make_sine(2), make_sine(8), make_sine(1)],
        names=("II", "V", "PLETH", "Aorta"),
        units=["mV", "mV", "mV", "mmHg"],
        samples_per_frame=[4, 2, 8, 1],
    )
    ecg = hg.read(path)
    assert (ecg.leads, ecg.fs) == (("II", "V"), 1000)
    np.testing.assert_allclose(ecg.signal[:, :-20], [make_sine(4)[:-20] / 200] * 2, atol=0.02)


def test_segments_join_by_name_with_gaps_as_in_wfdb(tmp_path):
    write_record(tmp_path, "a")
    write_record(tmp_path, "b", ADC_VALUES[:, :1], ["II"], adc_gain=[50.0])
    (tmp_path / "layout.hea").write_text(
        make_header("layout 2 250 0", file="~", storage_format="0")
    )
    (tmp_path / "all.hea").write_text("all/4 2 250 1300\nlayout 0\na 600\n~ 100\nb 600\n")
    expected = wfdb.read_record(tmp_path / "all", layout="uniform").signals.values.T
    assert np.isnan(expected).sum() == 800
    np.testing.assert_allclose(hg.read(tmp_path / "all").signal, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("comments", "age", "sex"),
    [
        ("#Age: 77\n#Sex: Male", 77, "male"),
        ("#<age>: >89\n#<sex>: F", 89, "female"),
        ("# <age>: 45  <sex>: M", 45, "male"),
        ("# 69 M 1085 1629 x1", 69, "male"),
        ("# -1 F 747", None, "female"),
        ("# Age: NaN\n# Sex: Unknown\n# Stage: 3", None, None),
        ("# Age: 300", None, None),
        ("# Age: 18 months", None, None),
    ],
)
def test_age_and_sex_come_from_comments(tmp_path, comments, age, sex):
    ecg = hg.read(write_raw_record(tmp_path, make_header() + comments))
    assert (ecg.age, ecg.sex) == (age, sex)


@pytest.mark.parametrize(("other", "leads"), [("II", ("V3", "II")), ("Fp1", ("ECG",))])
def test_c3_is_a_chest_lead_unless_eeg_channels_are_present(tmp_path, other, leads):
    names = ["C3", other, "ECG" if other == "Fp1" else "RESP"]
    assert (
        hg.read(write_record(tmp_path, adc_values=ADC_VALUES[:, [0, 1, 1]], names=names)).leads
        == leads
    )


def test_time_range_may_follow_record_name_without_suffix(tmp_path):
    write_record(tmp_path)
    np.testing.assert_allclose(hg.read(tmp_path / "rec#t=1,2").signal, MILLIVOLTS[:, 250:500], 1e-6)


def test_uncalibrated_record_needs_its_unit(tmp_path):
    path = write_raw_record(tmp_path, make_header(gain="0"))
    with pytest.raises(hg.HeartglassError, match=r"no gain.*--unit"):
        hg.read(path)
    np.testing.assert_allclose(hg.read(path, unit="5uV").signal, MILLIVOLTS, rtol=1e-6)


def test_duplicate_generic_names_are_numbered(tmp_path):
    assert hg.read(write_raw_record(tmp_path, make_header(names=("ECG", "ECG")))).leads == (
        "ECG 1",
        "ECG 2",
    )


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", "empty"),
        ("Jo Sample, born 1971", "line 1"),
        (make_header("rec 100000000 250 600"), "declares 100,000,000 signals"),
        (make_header("rec 2 250 601"), "truncated"),
        (make_header("rec 2 250 100"), "holds 600"),
        (make_header("rec 2 250 999999999999"), "limit"),
        (make_header("rec 2 0 600"), "rate"),
        (make_header("rec 2"), "--fs"),
        (make_header(storage_format="17"), "storage format"),
        (make_header(storage_format="516"), "damaged"),
        (make_header(gain="1e999"), "gain"),
        (make_header(file="Jo_Sample.dat"), "missing"),
        (make_header(file="../rec.dat"), "outside"),
        (make_header(file="a\\..\\..\\rec.dat"), "outside"),
        (make_header(file="/rec.dat"), "outside"),
        (make_header(names=("RESP", "PLETH")), "none of its channels"),
        (make_header(names=("Jo Sample", "Jo Sample")), "--leads"),
        (make_header(names=("II", "MLII")), "two channels"),
        ("rec/1 2 250 600\n../rec 600", "outside"),
        ("rec/1 2 250 600\nrec 600", "disagrees"),
        ("rec/2 2 250 700\ngood 600\n~ 1", "add up"),
        ("rec/2 2 250\ngood 600\n~ 500000000", "gaps"),
        ('{"record_name": "Jo Sample"}', "JSON"),
    ],
)
def test_invalid_header_error_omits_header_text(tmp_path, header, expected):
    write_record(tmp_path, "good")
    path = write_raw_record(tmp_path, header)
    with pytest.raises(hg.HeartglassError) as caught:
        hg.read(path)
    prefix, message = str(caught.value).split(": ", 1)
    assert prefix == str(path)
    assert expected in message
    assert "Sample" not in message


@pytest.mark.parametrize("storage_format", ["16", "212"])
def test_one_changed_byte_fails_the_checksum(tmp_path, storage_format):
    path = write_record(tmp_path, storage_format=storage_format)
    data = bytearray((tmp_path / "rec.dat").read_bytes())
    data[300] ^= 1
    (tmp_path / "rec.dat").write_bytes(data)
    with pytest.raises(hg.HeartglassError, match="checksum"):
        hg.read(path)
