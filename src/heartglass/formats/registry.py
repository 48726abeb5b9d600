"""The format registry, and the entry points `read` and `open_stream`."""

import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.files import PathLike
from heartglass.formats import dicom, edf, fhir, ishne
from heartglass.formats.containers import arrays, hdf5, matlab, numpy_files
from heartglass.formats.delimited import spreadsheet, text
from heartglass.formats.pdf import reader as pdf
from heartglass.formats.recording import EcgStream, PatientIdentifiers, RawRecording
from heartglass.formats.resolution import apply_demographics, resolve_recording
from heartglass.formats.vendor import aecg, cardiosoft, carts, kardia, withings
from heartglass.formats.wfdb import record


class FileFormat(NamedTuple):
    name: str
    # Returns the file to open if the path has this format, else None.
    locate: Callable[[Path], Path | None]
    read: Callable[..., RawRecording]
    # Like `read`, but with lazy samples and therefore no memory limits.
    open: Callable[[Path], RawRecording] | None = None
    # For multi-ECG formats, lists the selectors that may follow "#". `read` accepts one.
    members: Callable[[Path], list[str]] | None = None


def _make_container_format(name: str, module: Any) -> FileFormat:
    def read_member(path: Path, member: str = "") -> RawRecording:
        with module.open_tree(path) as tree:
            return arrays.extract_recording(tree, path, member)

    def list_members(path: Path) -> list[str]:
        with module.open_tree(path) as tree:
            return arrays.list_members(tree, path)

    return FileFormat(name, module.locate, read_member, members=list_members)


_WFDB = FileFormat("WFDB", record.locate, record.read, partial(record.read, streamed=True))
# The first matching format is used. WFDB matches any file next to a .hea, so it is followed only
# by MATLAB: a .mat file next to a .hea is a WFDB signal file.
FORMATS = (
    FileFormat(
        "Withings CSV", withings.locate_csv, withings.read_csv, members=withings.list_members
    ),
    FileFormat("CSV", text.locate, text.read),
    FileFormat("DICOM", dicom.locate, dicom.read),
    FileFormat("PDF", pdf.locate, pdf.read),
    FileFormat("EDF", edf.locate, edf.read, partial(edf.read, streamed=True)),
    FileFormat("ISHNE", ishne.locate, ishne.read),
    FileFormat("GE MUSE XML", carts.locate_muse, carts.read_muse),
    FileFormat("Philips XML", carts.locate_philips, carts.read_philips),
    FileFormat("HL7 aECG", aecg.locate, aecg.read),
    FileFormat("GE CardioSoft XML", cardiosoft.locate, cardiosoft.read),
    FileFormat("Mortara XML", carts.locate_mortara, carts.read_mortara),
    FileFormat("SCP-ECG", carts.locate_scp, carts.read_scp),
    FileFormat("MFER", carts.locate_mfer, carts.read_mfer),
    FileFormat("Kardia ATC", kardia.locate_atc, kardia.read_atc),
    FileFormat("Kardia JSON", kardia.locate_json, kardia.read_json),
    FileFormat("Withings JSON", withings.locate_json, withings.read_json),
    FileFormat("FHIR", fhir.locate, fhir.read),
    FileFormat("Excel", spreadsheet.locate, spreadsheet.read, members=lambda path: []),
    _make_container_format("NumPy", numpy_files),
    _make_container_format("HDF5", hdf5),
    _WFDB,
    _make_container_format("MATLAB", matlab),
)
# Suffixes that imply a recording even if it is unreadable. A text table may hold anything.
RECORDING_SUFFIXES = (".hea", ".dat", ".mat", ".dcm", ".dicom", ".edf", ".bdf", ".ecg", ".scp",
                     ".xml", ".atc", ".mwf", ".mfer",
                     ".npy", ".npz", ".h5", ".hdf5", ".hdf")  # fmt: skip
_UNSUPPORTED_SUFFIX_HINTS = {
    ".dat": "a WFDB signal file needs its header. Put {stem}.hea in the same directory, "
    "or, if this is a text table, rename it to end in .txt.",
    ".ecg": "many devices use the suffix .ecg, and this file is not ISHNE. If it is part of a WFDB "
    "record, put {stem}.hea beside it; if it is a text table, rename it to end in .txt. "
    "Otherwise export it as ISHNE or EDF.",
    ".xml": "this XML is not GE MUSE, GE CardioSoft, Philips, Mortara or HL7 aECG. "
    "Export it as one of those, or as DICOM.",
    ".json": "this JSON is not a FHIR Observation, or a Kardia or Withings recording. "
    "Export it as one of those, or as CSV.",
    ".pdf": "it does not begin like a PDF. Copy or export it again.",
    ".xls": "old Excel files are not read. Save it as .xlsx or CSV.",
} | dict.fromkeys(
    (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".heic", ".bmp", ".webp"),
    "a scanned page or a photograph cannot be measured. Export the PDF or a signal file from the "
    "ECG system itself.",
)
_TIME_RANGE = re.compile(r"t=(\d{1,9}(?:\.\d*)?),(\d{1,9}(?:\.\d*)?)")


def read(
    path: PathLike,
    fs: float | None = None,
    unit: str | None = None,
    leads: Sequence[str] | None = None,
    *,
    age: float | None = None,
    sex: str | None = None,
) -> Ecg:
    """Read an ECG from a file in any of the `FORMATS`. Eight leads become 12.

    The options supply what the file does not specify: the rate in Hz, the unit ("mV", "uV", or the
    size of one step, "4.88uV") and the lead names in the file's order ("-" skips a channel).
    `unit`, `age` (years) and `sex` also replace what the file states; `fs` and `leads` must agree.
    "a.h5#7" is one ECG of many, "a.mat#ecg" one variable, and "a.edf#t=60,70" ten seconds.
    """
    with prefix_errors_with_path(path):
        file_format, file, member = detect_format(path)
        if not (time_range := _TIME_RANGE.fullmatch(member)):
            ecg = resolve_recording(_read_recording(file_format, file, member), fs, unit, leads)
            return apply_demographics(ecg.completed(), age, sex)
        names = leads if leads is None or isinstance(leads, str) else tuple(leads)
        cache_key = (file.absolute(), file.stat().st_mtime_ns, threading.get_ident())
        stream = (_build_cached_stream if file_format.open else _build_stream)(
            file_format, file, "", fs, unit, names, cache_key
        )
        start, stop = map(float, time_range.groups())
        if not start < stop <= stream.seconds + 1 / stream.template.fs:
            raise HeartglassError(
                f"it lasts {stream.seconds:g} s. Pass #t=START,END within that duration."
            )
        return apply_demographics(stream.crop(start, stop).completed(), age, sex)


def read_identifiers(path: PathLike) -> PatientIdentifiers:
    """The patient's name and ID. They are not part of `Ecg`, so that no output can leak them."""
    with prefix_errors_with_path(path):
        file_format, file, member = detect_format(path)
        member = "" if _TIME_RANGE.fullmatch(member) else member
        return _open_recording(file_format, file, member).identifiers


def open_stream(
    path: PathLike,
    fs: float | None = None,
    unit: str | None = None,
    leads: Sequence[str] | None = None,
    *,
    age: float | None = None,
    sex: str | None = None,
) -> EcgStream:
    """Open a long recording for reading in segments. The options are those of `read`."""
    with prefix_errors_with_path(path):
        file_format, file, member = detect_format(path)
        if not _TIME_RANGE.fullmatch(member):
            stream = _build_stream(file_format, file, member, fs, unit, leads)
            return replace(stream, template=apply_demographics(stream.template, age, sex))
    return EcgStream.from_ecg(read(path, fs, unit, leads, age=age, sex=sex))


def _read_recording(file_format: FileFormat, file: Path, member: str) -> RawRecording:
    if member and file_format.members is None:
        raise HeartglassError(
            "it holds one ECG, so only a time range can follow #, as in #t=60,70."
        )
    return file_format.read(file, member) if member else file_format.read(file)


def _open_recording(file_format: FileFormat, file: Path, member: str) -> RawRecording:
    if file_format.open and not member:
        return file_format.open(file)
    return _read_recording(file_format, file, member)


def _build_stream(
    file_format: FileFormat,
    file: Path,
    member: str,
    fs: float | None,
    unit: str | None,
    leads: Sequence[str] | None,
    _cache_key: object = None,
) -> EcgStream:
    recording = _open_recording(file_format, file, member)
    lengths = [len(channel.values) for channel in recording.channels]
    # Channels may differ in rate. A frame is the shortest span with whole samples in all of them.
    frame_count = math.gcd(*lengths) or 1

    def read_frames(first: int, last: int) -> Ecg:
        channels = [
            replace(
                channel, values=channel.values[first * n // frame_count : last * n // frame_count]
            )
            for channel, n in zip(recording.channels, lengths, strict=True)
        ]
        return resolve_recording(replace(recording, channels=channels), fs, unit, leads)

    first_frame = read_frames(0, 1)

    def read_slice(start: int, stop: int) -> np.ndarray:
        first, skipped = divmod(start, first_frame.samples)
        signal = read_frames(first, -(-stop // first_frame.samples)).signal
        return signal[:, skipped : skipped + stop - start]

    return EcgStream(first_frame, frame_count * first_frame.samples, read_slice)


# Cached because opening validates the whole file, and a cohort reads many segments per record.
_build_cached_stream = lru_cache(maxsize=4)(_build_stream)


def detect_format_name(path: PathLike) -> str:
    """The name in `FORMATS` of the format detected for `path`."""
    with prefix_errors_with_path(path):
        return detect_format(path)[0].name


@contextmanager
def prefix_errors_with_path(path: PathLike) -> Iterator[None]:
    # `from None`, because a library's own message may quote a patient's details.
    """Prefix errors with `path`, and convert OSError and MemoryError to `HeartglassError`."""
    try:
        yield
    except HeartglassError as error:
        raise HeartglassError(f"{path}: {error}") from None
    except OSError as error:
        raise HeartglassError(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        ) from None
    except MemoryError:
        raise HeartglassError(
            f"{path}: does not fit in this computer's memory. Export a shorter segment."
        ) from None


def split_member(location: PathLike) -> tuple[Path, str]:
    """Split "file#member" into its parts, unless the "#" belongs to an existing file name."""
    expanded = os.path.expanduser(location)  # noqa: PTH111 (pathlib's raises on "~lock.csv")
    file, separator, member = expanded.rpartition("#")
    # A WFDB record may be given without its .hea suffix.
    if (
        separator
        and not Path(expanded).exists()
        and any(Path(file + e).is_file() for e in ("", ".hea"))
    ):
        return Path(file), member
    return Path(expanded), ""


def detect_format(location: PathLike) -> tuple[FileFormat, Path, str]:
    """Return the format, the file to open, and the member selector ("" if there is none)."""
    if "://" in os.fspath(location):
        raise HeartglassError("only local files are read. Download it and pass the copy's path.")
    path, member = split_member(location)
    # A WFDB header is the most common input, and no other format matches it.
    candidates = [_WFDB] if path.suffix == ".hea" else FORMATS
    for file_format in candidates if path.name else ():
        if file := file_format.locate(path):
            return file_format, file, member
    try:
        path.stat()  # `Path.exists` would hide other errors, such as a name that is too long.
    except FileNotFoundError, NotADirectoryError, ValueError:
        raise HeartglassError("there is no such file. Check the path.") from None
    if not path.is_file():
        raise HeartglassError("this is a directory or a device. Pass the path of one ECG file.")
    if hint := _UNSUPPORTED_SUFFIX_HINTS.get(path.suffix.lower()):
        raise HeartglassError(hint.format(stem=path.stem))
    raise HeartglassError(
        "this is not a format that Heartglass reads. "
        f"Export the ECG as one of {', '.join(file_format.name for file_format in FORMATS)}."
    )
