"""Import of uploaded files as exams. The files are deleted after parsing."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from heartglass.batch.sources import find_wfdb_part_files
from heartglass.errors import HeartglassError
from heartglass.formats import detect_format_name, read
from heartglass.formats.registry import detect_format, open_stream, prefix_errors_with_path
from heartglass.formats.wfdb import record
from heartglass.interpretation.finding_text import capitalize_initial
from heartglass.web.schemas import Accepted, Receipt, Refused
from heartglass.web.services.holter import scan_in_subprocess
from heartglass.web.services.messages import format_reader_message
from heartglass.web.storage import exams
from heartglass.web.storage.database import Database, sanitize_line

UPLOAD_DIRECTORY_NAME = "room.uploads"
MAX_STRIP_DURATION_S, MAX_SAMPLE_COUNT, MAX_ECG_COUNT = 600, 10_000_000, 1000
MAX_NAME_LENGTH = 300


def import_uploads(
    db: Database,
    files: Sequence[tuple[str, BinaryIO]],
    patient: str | None = None,
    *,
    blinded: bool = False,
    **read_options: Any,
) -> Receipt:
    """Add an exam per record in `files`. Invalid files are listed in `refused`, not raised."""
    receipt, patient = Receipt(exams=[], refused=[]), sanitize_line(patient or "") or None
    (db.directory / UPLOAD_DIRECTORY_NAME).mkdir(mode=0o700, exist_ok=True)
    with TemporaryDirectory(dir=db.directory / UPLOAD_DIRECTORY_NAME) as directory:
        names: dict[Path, str] = {}
        for filename, content in files:
            name = sanitize_line(filename)[-MAX_NAME_LENGTH:]
            try:
                names[_save_upload(Path(directory), filename, content)] = name
            except OSError, ValueError:
                reason = "The file cannot be stored. Give it a plainer name, and check the disk."
                receipt.refused.append(Refused(name=name, reason=reason))
        for path in select_record_paths(list(names)):
            max_count = MAX_ECG_COUNT - len(receipt.exams)
            for outcome in import_record(
                db, path, names[path], patient, blinded=blinded, max_count=max_count, **read_options
            ):
                if isinstance(outcome, Accepted):
                    receipt.exams.append(outcome)
                else:
                    receipt.refused.append(outcome)
    return receipt


def import_record(
    db: Database,
    path: Path,
    name: str,
    patient: str | None,
    *,
    blinded: bool,
    max_count: int = MAX_ECG_COUNT,
    **read_options: Any,
) -> Iterator[Accepted | Refused]:
    """Add an exam for each ECG in the file `path`, up to the first one that is refused."""
    try:
        for member in _list_member_suffixes(path, max_count):
            location, holter = f"{path}{member}", None
            ecg = (
                None
                if _is_long_recording(location, read_options)
                else read(location, **read_options)
            )
            if ecg is None or ecg.seconds > MAX_STRIP_DURATION_S:
                ecg, holter = scan_in_subprocess(location, read_options)
            elif ecg.signal.size > MAX_SAMPLE_COUNT:
                raise HeartglassError(
                    f"it has {ecg.signal.size:,} samples, and the limit is {MAX_SAMPLE_COUNT:,}. "
                    "Export it at a lower sampling rate."
                )
            yield exams.add_exam(db, ecg, name + member, patient, blinded=blinded, holter=holter)
    except HeartglassError as error:
        yield Refused(name=name, reason=_format_upload_error(error, path))


def _save_upload(directory: Path, name: str, content: BinaryIO) -> Path:
    """Keep the base name, which WFDB headers reference. Hash the parents, against traversal."""
    # PureWindowsPath also splits on backslashes and drive letters, on any platform.
    client_path = PureWindowsPath(name)
    *parents, last = [part for part in client_path.parts if part.strip(". ")] or [""]
    if parents:
        directory /= hashlib.sha256(repr(parents).encode()).hexdigest()[:16]
        directory.mkdir(exist_ok=True)
    path = directory / last.replace(":", "_").strip("\\")
    if path.is_file():
        if path.read_bytes() != content.read():
            raise HeartglassError(
                f"two different files are named {sanitize_line(name)}. Send them separately."
            )
        return path
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    return path


def select_record_paths(paths: list[Path]) -> list[Path]:
    """Return one path per record, omitting WFDB signal, segment and annotation files."""
    names_by_directory = defaultdict(set)
    for path in paths:
        names_by_directory[path.parent].add(path.name)
    parts = {
        directory / name
        for directory, names in names_by_directory.items()
        for name in find_wfdb_part_files(directory, names)
    }
    for path in set(paths) - parts:
        with suppress(HeartglassError):
            if detect_format_name(path) == "WFDB" and record.locate(path) != path:
                parts.add(path)
    # If the headers reference each other in a cycle, try every path so that each gets an error.
    return [path for path in paths if path not in parts] or paths


def _list_member_suffixes(path: Path, max_count: int) -> list[str]:
    """Return "#member" for each ECG of a multi-ECG file, else a single empty string."""
    with prefix_errors_with_path(path):
        file_format, file, _ = detect_format(path)
        members = (
            [f"#{member}" for member in file_format.members(file)] if file_format.members else []
        )
    if len(members) > max_count:
        raise HeartglassError(f"an upload may hold {MAX_ECG_COUNT:,} ECGs. Split this file.")
    return members or [""]


def _is_long_recording(location: str, read_options: dict[str, Any]) -> bool:
    """Read the duration from the header, in the formats that can be opened without decoding."""
    file_format, _, member = detect_format(location)
    is_streamed = not member and (file_format.open is not None or file_format.name == "ISHNE")
    return is_streamed and open_stream(location, **read_options).seconds > MAX_STRIP_DURATION_S


def _format_upload_error(error: HeartglassError, path: Path) -> str:
    """Remove server paths and command-line advice."""
    text = str(error).removeprefix(str(path)).removeprefix(": ").replace(str(path.parent), "")
    return capitalize_initial(format_reader_message(text))
