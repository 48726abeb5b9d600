import random

import numpy as np
import pypdfium2
import pytest

import heartglass as hg
from heartglass.reports import paper
from heartglass.reports.pdf import PdfDocument
from heartglass.reports.pdf_text import wrap_text
from heartglass.reports.tracing import build_tracing
from tests.synthetic import synthesize_ecg


def read_text(pdf):
    return [page.get_textpage().get_text_bounded() for page in pypdfium2.PdfDocument(pdf)]


@pytest.mark.parametrize("page_size", ["A4", "Letter"])
def test_1_mv_1_s_pulse_prints_10_by_25_mm(page_size):
    signal = np.zeros(2500)
    signal[1000:1250] = 1
    ecg = hg.Ecg(signal, 250, ["II"])
    document = PdfDocument("Pulse", page_size=page_size)
    document.add_drawings(paper.build_standard_sheet(ecg).draw(ecg).to_drawing())
    pixels_per_mm = 5
    page = pypdfium2.PdfDocument(document.to_bytes())[0]
    image = page.render(scale=pixels_per_mm * 25.4 / 72, grayscale=True).to_numpy().squeeze()
    rows, columns = np.nonzero(image[:300, 400:1000] < 130)
    assert np.ptp(rows) / pixels_per_mm == pytest.approx(10, abs=0.4)
    assert np.ptp(columns[rows < rows.min() + 10]) / pixels_per_mm == pytest.approx(25, abs=0.4)


@pytest.mark.parametrize(
    "text",
    ["Müller Łukasz", "Фибрилляция", "心房颤动", "ひらがな", "심방세동", "<b>a</b> &amp; (\\"],
)
def test_text_survives_a_round_trip(text):
    document = PdfDocument(text)
    document.add_paragraph(text)
    assert text in read_text(document.to_bytes())[0]


def test_arbitrary_code_points_do_not_raise():
    rng = random.Random(0)
    limits = [0x100, 0x700, 0x10000, 0x110000]
    text = "".join(chr(rng.randrange(rng.choice(limits))) for _ in range(1500))
    document = PdfDocument("Text")
    document.add_paragraph(f"{text}\nend of text")
    assert "end of text" in read_text(document.to_bytes())[-1]


def test_long_text_continues_on_the_next_page_and_loses_nothing():
    words = [f"word{index}" for index in range(2000)]
    document = PdfDocument("Text")
    document.add_table([["X" * 500, " ".join(words)]], [30, 230])
    pages = read_text(document.to_bytes())
    assert len(pages) > 1
    assert set(words) <= set(" ".join(pages).split())
    assert "".join(pages).count("X") == 500


def test_drifting_lead_is_levelled_and_not_cut_off():
    ecg = synthesize_ecg(60, fs=100)
    drift = np.outer(np.array(ecg.leads) == "V6", 6 * np.sin(np.arange(1000) / 160))
    caption = build_tracing(hg.measure(ecg.with_signal(ecg.signal + drift))).caption
    assert "baseline drift removed in V6" in caption and "cut off" not in caption
    assert "drift" not in build_tracing(hg.measure(ecg)).caption


def test_number_and_unit_are_never_on_different_lines():
    for width_mm in range(20, 40):
        lines = wrap_text("below 212 ms (recorded: 0.10 mV), at 61 bpm.", width_mm, 9)
        assert not any(line[0].text.startswith(("ms", "mV", "bpm")) for line in lines)
