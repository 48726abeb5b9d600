"""The rule for `-o`: the suffix selects the format, and only a result of that kind is replaced."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from heartglass.errors import HeartglassError
from heartglass.files import format_csv, write_atomically

# In the title of every page, and in the metadata of every PDF and figure.
_CREATOR = "Heartglass"
_HTML_HEAD_BYTES = 4096
_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


class DirectoryPath(Path):
    """A path that was typed with a trailing separator, which `Path` discards."""


def parse_output_path(text: str | Path) -> Path:
    return DirectoryPath(text) if str(text).endswith(("/", os.sep)) else Path(text)


def resolve_output_path(output: Path | None, source: Path, suffixes: Sequence[str]) -> Path | None:
    """Validate `output` before the analysis of `source`, and return the file to write.

    For a directory, the file is named after `source` and has the first of `suffixes`.
    """
    if output is None or _is_stream(output):
        return output
    from heartglass.formats.registry import split_member

    path, (source_file, member) = Path(output), split_member(source)
    if isinstance(output, DirectoryPath) or os.path.isdir(path) or not path.suffix:  # noqa: PTH112
        stem = "-".join(filter(None, (source_file.stem, member.replace("/", "-"))))
        path /= stem + suffixes[0]
    if path.suffix.lower() not in suffixes:
        raise HeartglassError(
            f"{path}: the output must be a directory or end in {', '.join(suffixes)}."
        )
    check_replaceable(path)
    return path


def write_result(result: Any, path: Path | None, row: Mapping[str, Any] | None = None) -> None:
    """Write `result` in the format that the suffix of `path` names. `row` is its CSV form."""
    if path is None:
        return
    from heartglass.reports.registry import has_pdf

    suffix = path.suffix.lower()
    if suffix == ".pdf" and has_pdf(result):
        result.to_pdf(path)
    elif suffix in _FIGURE_SUFFIXES:
        buffer = io.BytesIO()
        result.plot().savefig(buffer, format=suffix[1:], dpi=150, metadata={"Creator": _CREATOR})
        write_atomically(path, buffer.getvalue())
    elif suffix == ".json":
        write_text(path, json.dumps(result.to_dict(), allow_nan=False))
    else:
        write_text(path, result.to_html() if row is None else format_csv([row]))


def write_text(path: Path, text: str) -> None:
    """Write an HTML page, a JSON result or a CSV table, unless `path` holds something else."""
    check_replaceable(path, text)
    write_atomically(path, text)


def check_replaceable(path: Path, replacement: str | None = None) -> None:
    """Raise if `path` holds data other than an earlier output of the same kind as `replacement`."""
    try:
        if not path.is_file() or not (content := path.read_bytes()):
            return
        if _is_same_kind(content, path.suffix.lower(), replacement):
            return
    except OSError, ValueError, csv.Error:
        pass
    raise HeartglassError(
        f"{path}: this is not an earlier output of this command, and writing would destroy it. "
        "Choose another -o, or delete the file."
    )


def _is_stream(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def _is_same_kind(content: bytes, suffix: str, replacement: str | None) -> bool:
    if suffix == ".json":
        # A release may add keys to a result, but never removes one.
        keys = set(data) if isinstance(data := json.loads(content), dict) else set()
        return "format_version" in keys and (not replacement or keys <= {*json.loads(replacement)})
    if suffix == ".csv":
        if replacement is None:
            return True
        old, new = (next(csv.reader(io.StringIO(x))) for x in (content.decode(), replacement))
        # The columns of a result row depend on the model and the device.
        return old[:2] == new[:2] and ("problems" in old or set(old) <= set(new))
    if suffix in _FIGURE_SUFFIXES:
        return any(_CREATOR.encode(encoding) in content for encoding in ("ascii", "utf-16-be"))
    return f"{_CREATOR}</title>".encode() in content[:_HTML_HEAD_BYTES]
