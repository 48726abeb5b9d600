"""Text for PDF: font selection by character, right-to-left scripts and line wrapping."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from reportlab.lib.units import mm
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont

from heartglass.reports.drawing import INK

# DejaVu Sans is wide. At 90% it has the metrics of its condensed variant.
HORIZONTAL_SCALE = 0.9
MISSING_GLYPH = "\N{REPLACEMENT CHARACTER}"
# The standard CJK fonts of PDF, which the viewer supplies, with an encoding of their characters.
_CJK_FONTS = {"STSong-Light": "gbk", "HeiseiKakuGo-W5": "shift_jis", "HYGothic-Medium": "euc_kr"}
_RTL_LETTERS = "\u0590-\u06ff\ufb1d-\ufefc"
_RTL_RUN = re.compile(f"[{_RTL_LETTERS}](?:[{_RTL_LETTERS} .,:0-9-]*[{_RTL_LETTERS}])?")
_ARABIC_FORMS = {(0, 0): "ISOLATED", (0, 1): "INITIAL", (1, 0): "FINAL", (1, 1): "MEDIAL"}


class TextSpan(NamedTuple):
    """Text in one style. It is never parsed as markup."""

    text: str
    bold: bool = False
    colour: str = INK


RichText = str | TextSpan | list[TextSpan]
TextLine = list[TextSpan]


@cache
def _load_embedded_font(bold: bool) -> TTFont:
    """Load Matplotlib's copy of DejaVu Sans, without the cost of importing Matplotlib."""
    spec, name = find_spec("matplotlib"), "DejaVuSans-Bold" if bold else "DejaVuSans"
    assert spec is not None and spec.origin is not None
    font = TTFont(name, Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / f"{name}.ttf")
    pdfmetrics.registerFont(font)
    return font


@cache
def _select_glyph(character: str, bold: bool) -> tuple[str, str]:
    """Return the font name and the character to draw."""
    font = _load_embedded_font(bold)
    # ReportLab writes an invalid Unicode map for characters outside the basic plane.
    if ord(character) in font.face.charToGlyph and ord(character) <= 0xFFFF:
        return font.fontName, character
    for name, encoding in _CJK_FONTS.items():
        if len(character.encode(encoding, "ignore")) == 2:
            pdfmetrics.registerFont(UnicodeCIDFont(name))
            return name, character
    return font.fontName, MISSING_GLYPH


def _get_arabic_form(letter: str, form: str) -> str:
    try:
        return unicodedata.lookup(f"{unicodedata.name(letter)} {form} FORM")
    except KeyError, ValueError:
        return ""


def _shape_rtl_run(match: re.Match[str]) -> str:
    """Join Arabic letters, and reverse the run into visual order except for its numbers."""
    text, shaped = f" {match[0]} ", ""
    for previous, letter, following in zip(text, text[1:], text[2:], strict=False):
        joins_previous = _get_arabic_form(previous, "INITIAL") and _get_arabic_form(letter, "FINAL")
        joins_next = _get_arabic_form(letter, "INITIAL") and _get_arabic_form(following, "FINAL")
        form = _ARABIC_FORMS[bool(joins_previous), bool(joins_next)]
        shaped += _get_arabic_form(letter, form) or letter
    return "".join(re.findall(r"\d+(?:[.,:-]\d+)*|.", shaped)[::-1])


def split_font_runs(span: TextSpan) -> Iterator[tuple[str, str]]:
    """Yield (font name, text) in visual order."""
    glyphs = (_select_glyph(c, span.bold) for c in _RTL_RUN.sub(_shape_rtl_run, span.text))
    for font, run in groupby(glyphs, key=lambda glyph: glyph[0]):
        yield font, "".join(character for _, character in run)


def measure_width_mm(span: TextSpan, size_pt: float) -> float:
    width_pt = sum(pdfmetrics.stringWidth(t, font, size_pt) for font, t in split_font_runs(span))
    return float(width_pt * HORIZONTAL_SCALE / mm)


def _split_words(span: TextSpan, width_mm: float, size_pt: float) -> Iterator[TextSpan]:
    """Yield words, spaces and newlines. A word wider than `width_mm` is split into characters."""
    text = re.sub(r"[^\S\n]", " ", "\n".join(f"{span.text} ".splitlines())[:-1])
    text = "".join(c for c in unicodedata.normalize("NFC", text) if c.isprintable() or c == "\n")
    # A number and its unit are one word.
    for word in re.findall(r"\n| +|[^ \n]+(?:(?<=\d) (?:ms|mV|bpm|s)\b[^ \n]*)?", text):
        fits = measure_width_mm(span._replace(text=word), size_pt) <= width_mm
        yield from (span._replace(text=piece) for piece in ([word] if fits else word))


def wrap_text(text: RichText, width_mm: float, size_pt: float) -> list[TextLine]:
    """Break `text` into lines of at most `width_mm`, and at each newline."""
    spans: Sequence[TextSpan] = (
        text if isinstance(text, list) else [TextSpan(text) if isinstance(text, str) else text]
    )
    lines: list[TextLine] = [[]]
    used_mm = 0.0
    for word in (word for span in spans for word in _split_words(span, width_mm, size_pt)):
        word_mm = measure_width_mm(word, size_pt)
        if word.text == "\n" or used_mm + word_mm > width_mm:
            lines.append([])
            used_mm = 0.0
            if word.text.isspace():
                continue
        line = lines[-1]
        if line and line[-1][1:] == word[1:]:
            word = word._replace(text=line.pop().text + word.text)
        line.append(word)
        used_mm += word_mm
    return lines
