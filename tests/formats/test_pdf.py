import os
import sys
import zlib
from dataclasses import replace
from datetime import datetime

import numpy as np
import pydicom.examples
import pytest
from matplotlib.figure import Figure
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

import heartglass as hg
from heartglass.formats import read_identifiers
from heartglass.formats.pdf import printed
from tests.formats import printouts
from tests.formats.printouts import PRINTOUTS, Printout, compare_leads, draw_printout
from tests.formats.writers import IDENTIFYING_STRINGS

FS = 250
STANDARD_3X4 = PRINTOUTS["3x4, one rhythm strip"]


@pytest.fixture(scope="module")
def signals():
    ecg = hg.read(pydicom.examples.get_path("waveform"))
    return dict(zip(ecg.leads, ecg.signal[:, ::4], strict=True))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ecg.pdf"


@pytest.mark.parametrize("layout", PRINTOUTS)
def test_printout_round_trips(path, signals, layout):
    expected = draw_printout(path, signals, FS, PRINTOUTS[layout])
    ecg = hg.read(path)
    correlation, amplitude_error, coverage = compare_leads(ecg, expected)
    assert correlation >= 0.999 and amplitude_error <= 0.02 and coverage >= 0.97
    assert (ecg.fs, ecg.age, ecg.sex) == (FS, 58, "female")
    assert ecg.device == {"heart_rate": 72, "pr": 160, "qrs": 88, "qt": 380, "axis": -13}
    assert ecg.recorded_at == datetime(2020, 3, 1, 10, 15)
    output = repr(vars(ecg) | {"signal": None}).lower()
    assert not [text for text in (*IDENTIFYING_STRINGS, "7304419") if text in output]


def test_rows_without_labels_or_pulses_are_joined_by_continuity(path, signals):
    printout = replace(PRINTOUTS["one lead over rows and pages, no labels"], pulse=None)
    expected = draw_printout(path, signals, FS, replace(printout, points_per_path=100))
    errors = hg.read(path).lead("I") - expected["I"]
    assert np.ptp(errors) < 0.025


def test_name_is_not_read_even_on_request(path, signals):
    draw_printout(path, signals, FS, STANDARD_3X4)
    assert vars(read_identifiers(path)) == {"name": None, "patient_id": None}


def test_dropout_noise_missing_trace_and_drift_keep_the_leads_apart(path, signals):
    changed = signals | {"V3": signals["V3"] * np.nan, "III": signals["III"] - 2}
    changed["V5"] = np.where(np.arange(2500) // 250 == 4, np.nan, signals["V5"])
    changed["V6"] = signals["V6"] + (-1) ** np.arange(2500) * 0.3
    expected = draw_printout(path, changed, FS, Printout([printouts.make_strips(list(signals))]))
    ecg = hg.read(path)
    assert np.isnan(ecg.lead("V3")).all()
    del expected["V3"]
    assert compare_leads(ecg, expected) == pytest.approx((1, 0, 1), abs=0.001)


def test_matplotlib_figure_with_simplified_clipped_paths(path, signals):
    figure = Figure(figsize=(11, 6))
    axes = figure.add_subplot(xlim=(0, 8), ylim=(-7, 2), title="25 mm/s, 10 mm/mV")
    axes.set_xticks(np.arange(0, 8, 0.2), [])
    axes.set_yticks(np.arange(-7, 2, 0.5), [])
    axes.grid(color="pink")
    expected = {lead: signals[lead][:2001] for lead in ("I", "II", "V5")}
    for index, lead in enumerate(expected):
        axes.plot(np.arange(2500) / FS, signals[lead] - 2.5 * index)
        axes.text(0.05, 0.6 - 2.5 * index, lead)
    figure.savefig(path)
    ecg = hg.read(path)
    assert ecg.seconds == pytest.approx(8, abs=0.03)
    step = round(ecg.fs / FS)
    correlation, amplitude_error, _ = compare_leads(
        ecg.with_signal(ecg.signal[:, ::step]), expected
    )
    assert correlation >= 0.999 and amplitude_error <= 0.02


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale_text": "25 mm/s 20 mm/mV"}, "calibration pulse is 10.0 mm"),
        ({"scale_text": "10 mm/mV"}, "no paper speed"),
        ({"scale_text": "25 mm/s", "pulse": None}, "neither a gain"),
        ({"label_offset": None}, "no lead label"),
    ],
)
def test_printout_with_unknown_scale_or_leads_is_rejected(path, signals, changes, message):
    draw_printout(path, signals, FS, replace(STANDARD_3X4, **changes))
    with pytest.raises(hg.HeartglassError, match=message):
        hg.read(path)


def test_scanned_page_is_rejected_with_its_cause(path):
    Image.new("L", (200, 100)).save(path)
    with pytest.raises(hg.HeartglassError, match="scanned page or a photograph"):
        hg.read(path)


def test_encrypted_file_is_rejected_with_its_cause(path):
    canvas = Canvas(str(path), encrypt="secret")
    canvas.showPage()
    canvas.save()
    with pytest.raises(hg.HeartglassError, match="password"):
        hg.read(path)


def write_nested_forms(path, depth, branch_count):
    canvas = Canvas(str(path))
    for level in range(depth):
        canvas.beginForm(f"level{level}")
        canvas.line(0, 0, 9, 9)
        for _ in range(branch_count if level else 0):
            canvas.doForm(f"level{level - 1}")
        canvas.endForm()
    canvas.doForm(f"level{depth - 1}")
    canvas.save()


def write_long_stream(path):
    """600 MB of drawing commands, by repeating one independently compressed block."""
    compressor = zlib.compressobj()
    first, block = (
        compressor.compress(b"0 0 m 9 9 l S\n" * 70_000) + compressor.flush(zlib.Z_FULL_FLUSH)
        for _ in range(2)
    )
    stream = first + block * 600
    path.write_bytes(
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Length %d/Filter/FlateDecode>>stream\n%b\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>" % (len(stream), stream)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced on Linux only")
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: write_nested_forms(path, 30, 1), "nested over 12 levels"),
        (lambda path: write_nested_forms(path, 10, 9), "memory or time limit"),
        (write_long_stream, "memory or time limit"),
    ],
    ids=["deep", "branching", "long"],
)
def test_oversized_file_is_rejected_quickly(path, write, message):
    write(path)
    start_s = sum(os.times()[:4])
    with pytest.raises(hg.HeartglassError, match=message):
        hg.read(path)
    assert sum(os.times()[:4]) - start_s < 8


@pytest.mark.parametrize(
    ("text", "age"),
    [
        ("Date of Birth: Jul 23, 1961 (Age 58)", 58),
        ("Alter\t006M", 0.5),
        ("23-JUL-2019 (6 mo)", 0.5),
        ("Male\t55yrs", 55),
        ("Not intended for people under 22 years old", None),
        ("Age:\t23.07.1961", None),
    ],
)
def test_printed_age(text, age):
    assert printed.parse_age(text) == age


@pytest.mark.parametrize("text", ["DOB: 23.07.1961 08:30", "23.07.1961 00:00", "03/04/2020 10:15"])
def test_birth_date_or_ambiguous_date_is_not_the_recording_time(text):
    assert printed.parse_recording_time(text) is None


@pytest.mark.parametrize(
    ("phrase", "lead"),
    [
        ("Rhythm strip: II", "II"),
        ("Ableitung aVF", "aVF"),
        ("V1 5 mm/mV", "V1"),
        ("Low T V2", None),
    ],
)
def test_lead_label(phrase, lead):
    assert printed.parse_lead_label(phrase) == lead
