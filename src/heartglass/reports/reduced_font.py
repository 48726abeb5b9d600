"""A Latin subset of the figures' font, which a PDF embeds ten times faster than the whole font.

Matplotlib parses every glyph and layout table of a font for each PDF that it writes.
"""

import atexit
import tempfile
from functools import cache
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.text import Text

_CHARACTERS = frozenset([*map(chr, range(256)), "\N{MINUS SIGN}"])


def use_reduced_font(figure: Figure) -> None:
    """Set each text in the reduced form of its font, if that has all of its characters."""
    for text in figure.findobj(Text):
        if text.get_text() and _CHARACTERS.issuperset(text.get_text()):
            path = Path(findfont(text.get_fontproperties()))
            if path.name.startswith("DejaVu"):
                # A copy, because `findfont` keeps its argument as a cache key.
                properties = text.get_fontproperties().copy()
                properties.set_file(_write_reduced_font(path))
                text.set_fontproperties(properties)


@cache
def _write_reduced_font(source: Path) -> Path:
    from fontTools import subset

    # Without ligatures the text is easier to edit.
    options = subset.Options(layout_features=["kern"], hinting=False, glyph_names=True)
    options.drop_tables += ["FFTM", "MATH"]
    directory = tempfile.TemporaryDirectory(prefix="heartglass-font-")
    atexit.register(directory.cleanup)
    path, subsetter = Path(directory.name, source.name), subset.Subsetter(options)
    subsetter.populate(text="".join(_CHARACTERS))
    with subset.load_font(source, options) as font:
        subsetter.subset(font)
        font.save(path)
    return path
