import re

import numpy as np
import pandas as pd
import pytest

import heartglass as hg
from heartglass.formats import detect_format_name

SIGNAL = np.random.default_rng(0).integers(-2000, 2000, (2, 60)) / 1000
HEADER = "time_s,I (mV),II (mV)"


def make_csv(header=HEADER, row="{t:.3f},{a},{b}", skip=()):
    rows = [
        row.format(i=i, n=i + 1, t=i / 500, ms=2 * i, a=a, b=b, au=a * 1000, bu=b * 1000)
        for i, (a, b) in enumerate(SIGNAL.T)
        if i not in skip
    ]
    return "\n".join([header, *rows] if header else rows) + "\n"


def replace_line(line_number, line):
    lines = make_csv().splitlines()
    lines[line_number - 1] = line
    return "\n".join(lines)


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="ecg.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        assert detect_format_name(tmp_path / name) == "CSV"
        return hg.read(tmp_path / name, **options)

    return write_and_read


def assert_ecg_matches(ecg, expected=SIGNAL):
    assert (ecg.leads, ecg.fs) == (("I", "II"), 500)
    np.testing.assert_allclose(ecg.signal, expected, atol=1e-6)


VARIANTS = {
    "plain": make_csv(),
    "decimal commas": make_csv().replace(",", ";").replace(".", ","),
    "tabs and decimal commas": make_csv().replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": make_csv().replace(",", " ").replace(".", ","),
    "quoted decimal commas": make_csv(row='"{t:.3f}","{a}","{b}"').replace(".", ","),
    "pipes": make_csv().replace(",", " | "),
    "aligned": make_csv("  time   Lead I (mV)   Lead II (mV)", "{t:7.3f} {a:9.3f} {b:9.3f}"),
    "numpy": make_csv("# time I_mV II_mV", "{t:.18e} {a:.18e} {b:.18e}"),
    "carriage returns": make_csv().replace("\n", "\r"),
    "doubled line ends": make_csv().replace("\n", "\r\r\n"),
    "trailing separators": make_csv().replace("\n", ",\n"),
    "titles": "sep=,\nJo Sample\nAge,54\n2024,,\n,,\n\n" + make_csv(),
    "footer and notes": make_csv().replace("0.040,", "# moved\n,,\n0.040,") + ",,\nEnd of data\n",
    "case": make_csv("TIME [MS],LEAD I [MV],lead ii [mv]", "{ms},{a},{b}"),
    "units row": make_csv("Time,I,II\nms,uV,(µV)", "{ms},{au},{bu}"),
    "unit in a title": make_csv("Units: microvolts\nt,DI,DII", "{ms},{au},{bu}"),
    "rate in a title": make_csv("# Sampling rate: 500 Hz\nI/mV,II/mV", "{a},{b}"),
    "physionet": make_csv(
        "'Elapsed time','I','MLII'\n'hh:mm:ss.mmm','mV','mV'", "'0:{t:06.3f}',{a},{b}"
    ),
    "timestamps": make_csv("when,I_mV,II_mV", "2024-01-01T10:15:{t:06.3f}Z,{a},{b}"),
    "epoch": make_csv("timestamp,I_mV,II_mV", "1714920600{ms:03d},{a},{b}"),
    "index": make_csv("," + HEADER, "{i},{t},{a},{b}"),
    "R": make_csv('"time","I (mV)","II (mV)"', '"{n}",{t},{a},{b}'),
    "extra columns": make_csv(f"name,{HEADER},resp,x,note", '"Sample, Jo",{t},{a},{b},1,{a},'),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_table_reads_the_same_however_it_is_saved(read, variant):
    assert_ecg_matches(read(VARIANTS[variant]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings(read, encoding):
    assert_ecg_matches(read(make_csv("t,I (µV),II (µV)", "{t},{au},{bu}"), encoding=encoding))


@pytest.mark.parametrize(
    "text",
    [
        make_csv("", "{a},{b}"),
        make_csv("Rhythm signal: 60 X 2\n", "{a} {b}"),
        make_csv("", "{a},{b},"),
        make_csv("", "{i};{a};{b}"),
        make_csv("", "{t}\t{a}\t{b}"),
        make_csv("ch1,ch2,resp", "{a},{b},{a}"),
        pd.DataFrame(SIGNAL.T).to_csv(),
        pd.DataFrame(SIGNAL.T).to_csv(index=False),
    ],
    ids=range(8),
)
def test_missing_options_are_reported_in_one_error(read, text):
    with pytest.raises(hg.HeartglassError, match=r"--fs.*--unit.*2 channels.*--leads"):
        read(text)
    assert_ecg_matches(read(text, fs=500, unit="mV", leads=["I", "II"]))


@pytest.mark.parametrize("header", ["", "ECG", "value", "Voltage (ADC)"])
@pytest.mark.parametrize("decimal_separator", ".,")
def test_one_column(read, header, decimal_separator):
    ecg = read(make_csv(header, "{a}").replace(".", decimal_separator), fs=500, unit="mV")
    assert ecg.leads == ("ECG",)
    np.testing.assert_allclose(ecg.signal, SIGNAL[:1], atol=1e-6)


def test_unit_in_file_name_is_case_sensitive(read):
    assert_ecg_matches(read(make_csv("t,I,II", "{t},{au},{bu}"), "export_uV.csv"))
    with pytest.raises(hg.HeartglassError, match="--unit"):
        read(make_csv("t,I,II"), "export_MV.csv")


@pytest.mark.parametrize("first", ["time", "sample"])
def test_missing_rows_become_gaps(read, first):
    expected = SIGNAL.copy()
    expected[:, [7, 30, 31, 32]] = np.nan
    row = "{t},{a},{b}" if first == "time" else "{i},{a},{b}"
    assert_ecg_matches(
        read(make_csv(f"{first},I_mV,II_mV", row, skip=(7, 30, 31, 32)), fs=500), expected
    )


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("missing_marker", ["", "NaN", "#N/A"])
def test_missing_cells_become_gaps_in_place(read, missing_marker, header):
    expected = SIGNAL.copy()
    expected[0, :3] = expected[:, 20:22] = expected[1, 28:40] = np.nan
    frame = pd.DataFrame(expected.T, columns=["I", "II"])
    text = frame.to_csv(index=False, na_rep=missing_marker, header=header)
    assert_ecg_matches(read(text, fs=500, unit="mV", leads="I,II"), expected)


@pytest.mark.parametrize("fs", [100, 128, 250, 257, 300, 360, 400, 512, 1000])
def test_times_rounded_to_milliseconds_give_the_exact_rate(read, fs):
    rows = [f"{i / fs:.3f},{i % 7}" for i in range(2 * fs)]
    ecg = read("\n".join(["time,II (mV)", *rows]))
    assert (ecg.fs, ecg.samples) == (fs, 2 * fs)


def test_fractional_rate_is_kept(read):
    rows = [f"{i / 130.17:.6f},{i % 7}" for i in range(500)]
    assert read("\n".join(["time,II (mV)", *rows])).fs == pytest.approx(130.17, abs=1e-3)


@pytest.mark.parametrize("row", ["{t:.2f},{a},{b}", "{i},{a},{b}"])
def test_ambiguous_times_require_fs_option(read, row):
    text = make_csv("time,I_mV,II_mV", row)
    with pytest.raises(hg.HeartglassError, match="--fs"):
        read(text)
    assert_ecg_matches(read(text, fs=500))


INVALID_BY_MESSAGE = {
    "no table": "Jo Sample\nno numbers here\n",
    "line 9, column 2": replace_line(9, "0.014,Jo Sample,1"),
    "line 2, column 1": replace_line(2, "#DIV/0!,1,1"),
    "line 61 has 2 cells": replace_line(61, "0.118,1"),
    "line 9 has 4 cells": replace_line(9, "0.014,1,5,1"),
    "line 9 has samples but no time": replace_line(9, ",1,1"),
    "goes back at line 9": replace_line(9, "0,1,1"),
    "the gaps would take": replace_line(61, "500000,1,1"),
    "too coarse or uneven": make_csv(row="{t:.2f},{a},{b}", skip=range(20, 45)),
    "header has 2 names": make_csv("I,II", "{a:.3f},{b:.3f}").replace(".", ","),
    "thousands": make_csv("t;I (uV);II (uV)", "{t};{au:,.0f};{bu:,.0f}"),
    "title gives 250 Hz": make_csv("fs = 250\n" + HEADER),
    "a row for each sample": ("0.1," * 1000 + "\n") * 30,
    "--leads": make_csv("Jo,Sample", "{a},{b}"),
}


@pytest.mark.parametrize("message", INVALID_BY_MESSAGE)
def test_invalid_table_error_omits_cell_text(read, message):
    with pytest.raises(hg.HeartglassError, match=f"ecg.csv: .*{re.escape(message)}") as caught:
        read(INVALID_BY_MESSAGE[message])
    assert "Sample" not in str(caught.value)


@pytest.mark.parametrize("first", ['""', "n/a", "#N/A", "NaN"])
def test_missing_first_sample_is_not_parsed_as_header(read, first):
    ecg = read(make_csv(first, "{a}"), fs=500, unit="mV")
    np.testing.assert_allclose(ecg.signal[0], [np.nan, *SIGNAL[0]], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_csv("#DIV/0!", "{a}"), "line 1, column 1"),
        (make_csv("about 0.4", "{a}"), "line 1 has 2 cells"),
        (make_csv("", "{a}") + "\n" * 9 + make_csv("", "{a}"), "9 lines after line 60"),
    ],
    ids=range(3),
)
def test_one_column_does_not_lose_samples_silently(read, text, message):
    with pytest.raises(hg.HeartglassError, match=message):
        read(text, fs=500, unit="mV")
