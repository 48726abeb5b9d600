"""Detecting a file's format from its signature (magic bytes) or its suffix."""

import re
from collections.abc import Callable
from pathlib import Path

_PREFIX_BYTES = 1 << 15  # An XML root element may follow a long comment.


def _read_prefix(path: Path) -> bytes:
    """The first bytes of a file. No signature applies to a WFDB header."""
    if path.suffix.lower() == ".hea" or not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_PREFIX_BYTES)


def make_locator(signature: bytes | None, *suffixes: str) -> Callable[[Path], Path | None]:
    """Build a `locate` function that matches the regex `signature` or one of `suffixes`."""
    pattern = signature and re.compile(signature, re.S)

    def locate(path: Path) -> Path | None:
        has_suffix = path.suffix.lower() in suffixes and path.is_file()
        return path if has_suffix or (pattern and pattern.match(_read_prefix(path))) else None

    return locate


def make_xml_locator(root_name: str) -> Callable[[Path], Path | None]:
    """Match the element `root_name` in UTF-8 or UTF-16, with any namespace prefix."""
    letters = "".join(f"{letter}\\x00?" for letter in root_name)
    pattern = rf"[\s\x00\xef\xbb\xbf\xff\xfe]*(?=<).*?[<:]\x00?{letters}[\s>]"
    return make_locator(pattern.encode())


def make_json_locator(marker: bytes) -> Callable[[Path], Path | None]:
    """Match a JSON object that contains the regex `marker`."""
    return make_locator(rb"[\s\xef\xbb\xbf]*\{.*?(?:" + marker + b")")
