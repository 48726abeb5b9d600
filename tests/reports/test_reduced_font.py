import pypdfium2

from heartglass.reports.figures import Chart, save_charts


def draw_labels(figure, labels):
    figure.add_subplot(xlabel=labels[0], ylabel=labels[1]).plot([-2, 1])


def test_pdf_figure_keeps_latin_and_other_text(tmp_path):
    labels = "Specificity, µV", "Частота"
    save_charts({"chart": Chart(draw_labels, labels, "Title", "")}, tmp_path)
    with pypdfium2.PdfDocument(tmp_path / "figures/chart.pdf") as document:
        text = document[0].get_textpage().get_text_bounded()
    assert all(label in text for label in (*labels, "\N{MINUS SIGN}2"))
    svg = (tmp_path / "figures/chart.svg").read_text()
    assert labels[0] in svg
    assert "heartglass-font" not in svg
