"""Loading the pages of a PDF as polylines and phrases, upright and in millimetres."""

import json
import subprocess
import sys
import unicodedata
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.parsing import check_file_size

_MAX_PDF_MB = 50
_TIMEOUT_S = 120
_MM_PER_POINT = 25.4 / 72
# Gaps between characters, as fractions of the font's height.
_WORD_GAP, _PHRASE_GAP = 0.18, 0.8
_HYPHENS = dict.fromkeys((0x2, 0xAD, 0x2010, 0x2011, 0x2012, 0x2013, 0x2212), "-")


class Polyline(NamedTuple):
    points: np.ndarray  # complex, x + iy
    style: tuple[float, ...]
    visible_x: tuple[float, float]


class Phrase(NamedTuple):
    """Adjacent words on one baseline."""

    text: str
    x: float
    y: float
    height: float


class Page(NamedTuple):
    polylines: list[Polyline]
    phrases: list[Phrase]
    has_image: bool

    @property
    def text(self) -> str:
        """The lines from top to bottom, with a tab between phrases."""
        lines: list[list[Phrase]] = []
        for phrase in sorted(self.phrases, key=lambda phrase: -phrase.y):
            if not lines or lines[-1][0].y - phrase.y > 0.35 * phrase.height:
                lines.append([])
            lines[-1].append(phrase)
        return "\n".join(
            "\t".join(phrase.text for phrase in sorted(line, key=lambda phrase: phrase.x))
            for line in lines
        )


def load_pages(path: Path) -> list[Page]:
    check_file_size(path, _MAX_PDF_MB)
    command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(path)]
    try:
        process = subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT_S)
    except subprocess.SubprocessError:
        raise HeartglassError(
            "parsing it exceeded the memory or time limit for a PDF. "
            "Check that it is the right file, and save only the pages of one ECG."
        ) from None
    result = json.loads(process.stdout)
    if "error" in result:
        raise HeartglassError(result["error"])
    return [_build_page(**page) for page in result["pages"]]


def _build_page(paths: list[Any], characters: list[Any], has_image: bool) -> Page:
    # /Rotate is often absent or wrong, so the direction of the text defines "upright".
    turns = [turn for text, _, turn in characters if text == "/"] or [c[2] for c in characters]
    transform = _MM_PER_POINT * (-1j) ** mode(turns or [0])
    polylines = []
    for style, clip_box, subpaths in paths:
        left, right = sorted((_to_complex(clip_box) * transform).real)
        polylines += [
            Polyline(_to_complex(points) * transform, tuple(style), (left, right))
            for points in subpaths
            if len(points) > 2
        ]
    return Page(polylines, _build_phrases(characters, transform), has_image)


def _to_complex(coordinates: list[float]) -> np.ndarray:
    return np.array(coordinates, float).view(complex)


def _build_phrases(characters: list[Any], transform: complex) -> list[Phrase]:
    phrases: list[Phrase] = []
    end, separator = complex("nan"), ""
    for text, coordinates, turn in characters:
        if text.isspace():
            separator = " "
            continue
        # In the character's own frame, so that a vertical label is one phrase too.
        origin, low, high = (_to_complex(coordinates) * _MM_PER_POINT * (-1j) ** turn).tolist()
        height = max(abs((high - low).imag), 1)
        gap = (origin - end) / height
        if abs(gap.imag) < 0.3 and -0.5 < gap.real < _PHRASE_GAP:
            text = phrases[-1].text + (" " if gap.real > _WORD_GAP else separator) + text
            phrases[-1] = phrases[-1]._replace(text=text)
        else:
            position = complex(*coordinates[:2]) * transform
            phrases.append(Phrase(text, position.real, position.imag, height))
        end, separator = complex(max(low.real, high.real), origin.imag), ""
    return [
        phrase._replace(text=unicodedata.normalize("NFKC", phrase.text).translate(_HYPHENS))
        for phrase in phrases
    ]
