"""A PDF writer for text, tables and vector drawings. Lengths are in mm, from the top left."""

import io
import threading
from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import TYPE_CHECKING

from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

from heartglass.errors import check_choice
from heartglass.reports import drawing, pdf_text
from heartglass.reports.drawing import MUTED, RULE, STYLES
from heartglass.reports.pdf_text import RichText, TextLine, TextSpan, measure_width_mm, wrap_text
from heartglass.reports.templating import NOTICE
from heartglass.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Landscape, because 10 s at 25 mm/s is wider than a portrait page.
PAGE_SIZES_MM = {"A4": (297.0, 210.0), "Letter": (279.4, 215.9)}
CONTENT_WIDTH_MM = 260
BODY_PT, CAPTION_PT = 8.5, 7.0
_MARGIN_MM, _FOOTER_MM, _COLUMN_GAP_MM = 8.0, 4.0, 3.0
_ANCHOR_SHIFTS = {"start": 0.0, "middle": 0.5, "end": 1.0}
# Documents share the font objects, and subsetting a font moves its file position.
_FONT_LOCK = threading.Lock()


def compute_line_height_mm(size_pt: float) -> float:
    return float(1.25 * size_pt / mm)


class PdfDocument:
    """Content flows down from `y`, and continues on a new page when the current one is full."""

    def __init__(self, title: str, *, page_size: str = "A4", footer: str = "") -> None:
        check_choice("page_size", page_size, PAGE_SIZES_MM)
        page_width, self._page_height = PAGE_SIZES_MM[page_size]
        self._left, self._footer = (page_width - CONTENT_WIDTH_MM) / 2, footer
        self._canvas = Canvas(
            io.BytesIO(), (page_width * mm, self._page_height * mm), invariant=True, lang="en"
        )
        self._canvas.setTitle(title)
        self._canvas.setCreator(f"Heartglass {__version__}")
        self.y = _MARGIN_MM

    @property
    def remaining_mm(self) -> float:
        return self._page_height - _MARGIN_MM - _FOOTER_MM - self.y

    def add_page_break(self) -> None:
        page = self._canvas.getPageNumber()
        parts = [NOTICE if page == 1 else "", f"Heartglass {__version__}", self._footer]
        text = " · ".join(filter(None, [*parts, f"page {page}"]))
        self._draw_line([TextSpan(text, colour=MUTED)], 0, self._page_height - _MARGIN_MM, 6.5)
        self._canvas.showPage()
        self.y = _MARGIN_MM

    def ensure_space(self, height_mm: float) -> None:
        """Start a new page unless `height_mm` fits on this one."""
        if height_mm > self.remaining_mm + 1e-6 and self.y > _MARGIN_MM:
            self.add_page_break()

    def add_columns(
        self, columns: Sequence[Sequence[TextLine]], offsets_mm: Sequence[float], size_pt: float
    ) -> None:
        """Add columns of wrapped lines, each at its offset from the left margin."""
        line_height = compute_line_height_mm(size_pt)
        for row in zip_longest(*columns):
            self.ensure_space(line_height)
            for line, x in zip(row, offsets_mm, strict=True):
                self._draw_line(line or [], x, self.y + 0.78 * line_height, size_pt)
            self.y += line_height

    def add_paragraph(self, text: RichText, size_pt: float = BODY_PT) -> None:
        self.add_columns([wrap_text(text, CONTENT_WIDTH_MM, size_pt)], [0], size_pt)
        self.y += 1

    def add_heading(self, text: str, size_pt: float = 11, *, keep_mm: float = 15) -> None:
        """Add a heading, on a page that has `keep_mm` of space for what follows it."""
        self.y += 2 * (self.y > _MARGIN_MM)
        self.ensure_space(compute_line_height_mm(size_pt) + 1 + keep_mm)
        self.add_paragraph(TextSpan(text, bold=True), size_pt)

    def add_rule(self, width_mm: float = CONTENT_WIDTH_MM) -> None:
        """Add a horizontal line, which takes 1 mm."""
        self._canvas.setStrokeColor(RULE)
        self._canvas.setLineWidth(0.2 * mm)
        y = self.y + 0.5
        self._canvas.line(*self._to_points(0, y), *self._to_points(width_mm, y))
        self.y += 1

    def add_table(
        self,
        rows: Sequence[Sequence[RichText]],
        widths_mm: Sequence[float],
        size_pt: float = BODY_PT,
    ) -> None:
        """Add rows of cells that wrap. For a header, pass a first row of bold `TextSpan`s."""
        offsets = [0, *accumulate(widths_mm[:-1])]
        for row in rows:
            cells = [
                wrap_text(cell, width - _COLUMN_GAP_MM, size_pt)
                for cell, width in zip(row, widths_mm, strict=True)
            ]
            self.ensure_space(max(map(len, cells)) * compute_line_height_mm(size_pt))
            self.add_columns(cells, offsets, size_pt)
            self.add_rule(sum(widths_mm))
        self.y += 1

    def add_drawings(self, *drawings: drawing.Drawing, caption: RichText = "") -> None:
        """Add drawings side by side at true scale, on the same page as `caption`."""
        lines = wrap_text(caption, CONTENT_WIDTH_MM, CAPTION_PT) if caption else []
        height, x = max(item.height for item in drawings), 0.0
        self.ensure_space(height + 0.5 + len(lines) * compute_line_height_mm(CAPTION_PT))
        for item in drawings:
            for shape in item.shapes:
                self._draw_shape(shape, x, self.y)
            x += item.width + _COLUMN_GAP_MM
        self.y += height + 0.5
        self.add_columns([lines], [0], CAPTION_PT)
        self.y += 1

    def add_figure(self, figure: Figure) -> None:
        """Add a Matplotlib figure across the page, as a raster image."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=200)
        height = CONTENT_WIDTH_MM * figure.get_figheight() / figure.get_figwidth()
        self.ensure_space(height)
        self.y += height
        size = CONTENT_WIDTH_MM * mm, height * mm
        self._canvas.drawImage(ImageReader(buffer), *self._to_points(0, self.y), *size)

    def to_bytes(self) -> bytes:
        """Finish the document. Nothing can be added afterwards."""
        self.add_page_break()
        with _FONT_LOCK:
            return bytes(self._canvas.getpdfdata())

    def _to_points(self, x: float, y: float) -> tuple[float, float]:
        return (self._left + x) * mm, (self._page_height - y) * mm

    def _draw_line(self, line: TextLine, x: float, y: float, size_pt: float) -> None:
        if not line:
            return
        text = self._canvas.beginText(*self._to_points(x, y))
        text.setHorizScale(100 * pdf_text.HORIZONTAL_SCALE)
        for span in line:
            text.setFillColor(span.colour)
            for font, run in pdf_text.split_font_runs(span):
                text.setFont(font, size_pt)
                text.textOut(run)
        self._canvas.drawText(text)

    def _draw_shape(self, shape: drawing.Shape, left: float, top: float) -> None:
        canvas, style = self._canvas, STYLES[shape.style]
        if isinstance(shape, drawing.Label):
            span, size_pt = TextSpan(shape.text, style.bold, style.colour), style.font_mm * mm
            x = left + shape.x - _ANCHOR_SHIFTS[shape.anchor] * measure_width_mm(span, size_pt)
            self._draw_line([span], x, top + shape.y, size_pt)
            return
        canvas.saveState()
        canvas.transform(mm, 0, 0, -mm, *self._to_points(left, top))
        # Path operators are written directly, as ReportLab's path objects are ten times slower.
        if isinstance(shape, drawing.Rectangles):
            canvas.setFillColor(style.colour, alpha=shape.opacity)
            boxes = ("{:.2f} {:.2f} {:.2f} {:.2f} re".format(*box) for box in shape.boxes)
            canvas.addLiteral(f"{' '.join(boxes)} f" if shape.boxes else "")
        else:
            canvas.setStrokeColor(style.colour)
            canvas.setLineWidth(style.line_mm)
            canvas.setLineJoin(1)
            for line in shape.lines:
                operators = "%.2f %.2f m " + "%.2f %.2f l " * (len(line) - 1) + "S"
                canvas.addLiteral(operators % tuple(line.ravel().tolist()))
        canvas.restoreState()
