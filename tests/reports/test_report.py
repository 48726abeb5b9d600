import json
from dataclasses import replace
from datetime import datetime

import numpy as np
import pydicom.examples
import pypdfium2
import pytest

import heartglass as hg
from benchmarks.accuracy.report_pages import find_page_faults, find_text_faults
from heartglass.clinical.red_flags import RedFlag
from heartglass.ecg.leads import STANDARD
from heartglass.formats import PatientIdentifiers
from heartglass.reports.drawing import Drawing, Label, Rectangles, make_polylines
from heartglass.reports.pdf import PdfDocument
from heartglass.reports.summary import ReaderConclusion
from heartglass.reports.tracing import build_tracing
from tests.reports.test_pdf import read_text
from tests.synthetic import synthesize_ecg


@pytest.fixture(scope="module")
def result():
    ecg = replace(synthesize_ecg(pr=260, fs=250), recorded_at=datetime(2021, 3, 4, 5, 6))
    return hg.interpret(ecg, evidence=False)


def list_faults(pdf):
    return [name for name, is_present in find_page_faults(pdf).items() if is_present]


def test_fault_detectors_fire_on_a_faulty_page():
    shapes = [
        Label("name", 10, 10, "6 is 6% (criterion: over 6)"),
        Label("name", 12, 10, "at -315°, 63% of the way"),
        Label("name", 272, 10, "clipped"),
        make_polylines("trace", [(15, 0), (15, 20)]),
    ]
    document = PdfDocument("Faults")
    document.add_drawings(Drawing(260, 20, "", shapes))
    document.add_page_break()
    faults = find_page_faults(document.to_bytes())
    assert [name for name in faults if not faults[name]] == ["trace cut off, and captioned so"]
    assert not any(find_text_faults("PR is 180 ms, not over 200; axis -90°").values())


@pytest.mark.parametrize(("page_size", "size_pt"), [("A4", (842, 595)), ("Letter", (792, 612))])
def test_pdf_is_one_vector_page_with_statements_and_scale(result, page_size, size_pt):
    pdf = result.to_pdf(page_size=page_size)
    page = pypdfium2.PdfDocument(pdf)[0]
    assert page.get_size() == pytest.approx(size_pt, abs=0.5)
    assert not list(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
    (text,) = read_text(pdf)
    assert all(statement.text in text for statement in result.statements)
    assert "(criterion: over 200)" in text and "25 mm/s, 10 mm/mV" in text
    assert list_faults(pdf) == []


@pytest.mark.parametrize(("speed", "gain"), [(12.5, 5), (50, 10), (100, 20)])
def test_reader_conclusion_replaces_statements_and_keeps_every_lead(result, speed, gain):
    conclusion = ReaderConclusion(["Atrial flutter"], "Сравнить <b>", "Signed by Müller")
    (text,) = read_text(result.to_pdf(conclusion=conclusion, speed=speed, gain=gain))
    assert all(part in text for part in ("Atrial flutter", "Сравнить <b>", "Signed by Müller"))
    assert "AV block" not in text and "Unconfirmed" not in text
    assert f"{speed} mm/s, {gain} mm/mV" in text
    assert set(STANDARD) <= set(text.split())


def test_comment_that_exceeds_the_page_continues_overleaf(result):
    lines = [f"line{index}" for index in range(40)]
    first, second = read_text(result.to_pdf(conclusion=ReaderConclusion([], "\n".join(lines))))
    assert "Continued on the next page" in first and "V6" in first
    assert set(lines) <= set(f"{first} {second}".split())


@pytest.mark.parametrize("options", [{"speed": 0}, {"gain": float("nan")}, {"page_size": "A3"}])
def test_invalid_page_option_is_refused(result, options):
    with pytest.raises(hg.HeartglassError, match=next(iter(options))):
        result.to_pdf(**options)


def test_identifiers_appear_only_on_request(result):
    identifiers = PatientIdentifiers("Doe <Jane>", "P-4711")
    for text in (result.to_html(), read_text(result.to_pdf())[0], json.dumps(result.to_dict())):
        assert "2021-03-04" not in text
    assert "Doe &lt;Jane&gt; · ID P-4711" in result.to_html(identifiers=identifiers)
    text = read_text(result.to_pdf(identifiers=identifiers))[0]
    assert "Doe <Jane> · ID P-4711 · recorded 2021-03-04 05:06" in text


def test_command_writes_a_pdf_with_identifiers_and_comparison(command, tmp_path):
    dataset, path = pydicom.dcmread(pydicom.examples.get_path("waveform")), tmp_path / "r.pdf"
    dataset.PatientID = "P-4711"
    dataset.save_as(source := tmp_path / "ecg.dcm")
    assert command("interpret", source, "-o", path)[0] == 0
    assert "P-4711" not in read_text(path)[0]
    options = "--identifiers", "--previous", pydicom.examples.get_path("waveform"), "--evidence"
    assert command("interpret", source, "-o", path, *options)[0] == 0
    first, comparison, evidence = read_text(path)
    assert "P-4711" in first and "different patient IDs" in first
    assert "Median beats, aligned" in comparison and "Not assessed" in evidence
    status, _, error = command("interpret", source, source, "-o", tmp_path / "t.csv", *options)
    assert status != 0 and "apply to one ECG" in error


def test_flag_is_shaded_at_its_time_in_the_rhythm_strip(result):
    flag = RedFlag("pause", "Pause", "", start=4.0, stop=6.0)
    drawing = build_tracing(result.measurements, [flag]).sheet.to_drawing()
    (band,) = (shape for shape in drawing.shapes if isinstance(shape, Rectangles))
    ((left, _, width, _),) = band.boxes
    assert (left, width) == (10 + 4 * 25, 2 * 25)
    assert "Pause" in [shape.text for shape in drawing.shapes if isinstance(shape, Label)]


def test_each_lead_is_drawn_where_it_was_recorded(result):
    signal = result.ecg.signal.copy()
    signal[:6, :1250] = signal[6:, 1250:] = np.nan
    measurements = replace(result.measurements, ecg=result.ecg.with_signal(signal))
    for panel in build_tracing(measurements).sheet.panels[:12]:
        assert not np.isnan(
            measurements.ecg.crop(panel.start_s, panel.stop_s).lead(panel.lead)
        ).any()


@pytest.mark.parametrize("seed", range(6))
def test_any_lead_set_and_duration_fits_one_page(result, seed):
    rng = np.random.default_rng(seed)
    lead_count = (1, 2, 3, 6, 9, 12)[seed]
    ecg = synthesize_ecg(rng.uniform(35, 170), fs=100, seconds=rng.uniform(2, 45))
    measurements = hg.measure(ecg.select(STANDARD[:lead_count]))
    assert list_faults(replace(result, measurements=measurements).to_pdf()) == []


def test_page_of_a_misplaced_ecg_says_that_only_the_rhythm_is_stated(cases):
    result = hg.interpret(hg.read(cases / "limb_rotation.npz"), evidence=False)
    text = pypdfium2.PdfDocument(result.to_pdf())[0].get_textpage().get_text_range()
    assert text.index("Sinus rhythm") < text.index("No other diagnosis") < text.index("Signal")
