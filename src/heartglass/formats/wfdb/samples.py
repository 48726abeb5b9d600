"""WFDB signal files: checked against their header, decoded and calibrated."""

import tempfile
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.recording import Samples, make_lazy_signals
from heartglass.formats.wfdb.header import REDOWNLOAD_HINT, WfdbSignalSpec
from heartglass.parsing import check_sample_count

# Storage format -> (bytes per sample or None if compressed, missing-sample sentinel).
_STORAGE_FORMATS: dict[int, tuple[int | Fraction | None, int | None]] = {
    8: (1, None),
    16: (2, -(2**15)),
    24: (3, -(2**23)),
    32: (4, -(2**31)),
    61: (2, -(2**15)),
    80: (1, -(2**7)),
    160: (2, -(2**15)),
    212: (Fraction(3, 2), -(2**11)),
    310: (Fraction(4, 3), -(2**9)),
    311: (Fraction(4, 3), -(2**9)),
    508: (None, -(2**7)),
    516: (None, -(2**15)),
    524: (None, -(2**23)),
}
# Writers may pad a file to a whole block.
_PADDING_BYTES = 1024
# First-difference and compressed formats can only be decoded from the start.
_SEEKABLE_FORMATS = _STORAGE_FORMATS.keys() - {8, 508, 516, 524}
# Every packed format is byte-aligned after this many frames.
_FRAME_ALIGNMENT = 6
_CHECKSUM_CHUNK_SAMPLES = 1 << 22

AdcBlocks = list[tuple[np.ndarray, list[WfdbSignalSpec]]]  # ADC values (signals, samples) and specs


def read_samples(file: Path, signals: list[WfdbSignalSpec], frames: int | None) -> list[np.ndarray]:
    """The signals stored in `file`, in physical units, or in ADC units if there is no gain."""
    frames = _get_frame_count(file, signals, frames)
    check_sample_count(frames * sum(signal.per_frame for signal in signals))
    blocks = _read_adc_values(file, signals, 0, frames)
    _verify_checksums(_sum_adc_values(blocks), signals)
    return [row for adc_values, group in blocks for row in _calibrate_samples(adc_values, group)]


def open_samples(
    file: Path, signals: list[WfdbSignalSpec], frames: int | None
) -> Sequence[Samples]:
    """Like `read_samples`, but the signals are read lazily if the storage format is seekable."""
    if signals[0].format not in _SEEKABLE_FORMATS:
        return read_samples(file, signals, frames)
    total = _get_frame_count(file, signals, frames)
    if any(signal.checksum is not None for signal in signals):
        step = (
            max(_CHECKSUM_CHUNK_SAMPLES // sum(s.per_frame for s in signals) // _FRAME_ALIGNMENT, 1)
            * _FRAME_ALIGNMENT
        )
        chunks = (
            _read_adc_values(file, signals, k, min(k + step, total)) for k in range(0, total, step)
        )
        _verify_checksums(np.sum([_sum_adc_values(chunk) for chunk in chunks], axis=0), signals)
    skew = max(signal.skew for signal in signals)

    def decode_range(start: int, stop: int) -> list[np.ndarray]:
        first = start // _FRAME_ALIGNMENT * _FRAME_ALIGNMENT
        blocks = _read_adc_values(file, signals, first, min(stop + skew, total))
        rows = (
            values
            for adc_values, group in blocks
            for values in _calibrate_samples(adc_values, group)
        )
        return [row[(start - first) * s.per_frame :] for row, s in zip(rows, signals, strict=True)]

    return make_lazy_signals(total, [signal.per_frame for signal in signals], decode_range)


def _read_adc_values(file: Path, signals: list[WfdbSignalSpec], first: int, last: int) -> AdcBlocks:
    """The ADC values of frames `first` to `last`. `first` is a multiple of `_FRAME_ALIGNMENT`."""
    storage_format, frames = signals[0].format, last - first
    frame_bytes = (_STORAGE_FORMATS[storage_format][0] or 0) * sum(
        signal.per_frame for signal in signals
    )
    with file.open("rb") as stream:
        if not frame_bytes:
            rows = _decode_with_wfdb(stream.read(), signals[0].offset, signals, frames)
        else:
            stream.seek(signals[0].offset + int(first * frame_bytes))
            # Packed formats keep their last samples in a group of up to four bytes.
            data = stream.read(int(frames * frame_bytes) + 4)
            if storage_format == 16 and frame_bytes == 2 * len(signals):
                stored = np.frombuffer(data, "<i2", frames * len(signals))
                return [(np.ascontiguousarray(stored.reshape(frames, -1).T), signals)]
            rows = _decode_with_wfdb(data, 0, signals, frames)
    return [(row[None], [signal]) for row, signal in zip(rows, signals, strict=True)]


def _get_frame_count(file: Path, signals: list[WfdbSignalSpec], frames: int | None) -> int:
    storage_format = signals[0].format
    if storage_format not in _STORAGE_FORMATS or any(
        signal.format != storage_format for signal in signals
    ):
        raise HeartglassError(
            f"the header gives an unknown or mixed storage format ({storage_format}). "
            f"{REDOWNLOAD_HINT}"
        )
    per_frame = sum(signal.per_frame for signal in signals)
    sample_bytes = _STORAGE_FORMATS[storage_format][0]
    if sample_bytes is not None:
        size = max(file.stat().st_size - signals[0].offset, 0)
        actual_count = int(size // (sample_bytes * per_frame))
        frames = frames or actual_count
        if frames > actual_count:
            raise HeartglassError(
                f"the signal file is truncated: the header declares {frames:,} samples a signal, "
                f"and it holds {actual_count:,}. {REDOWNLOAD_HINT}"
            )
        surplus = (actual_count - frames - max(s.skew for s in signals)) * sample_bytes * per_frame
        # If there is a checksum, it determines whether the header describes only a prefix.
        if surplus > _PADDING_BYTES and all(signal.checksum is None for signal in signals):
            raise HeartglassError(
                f"the header declares {frames:,} samples a signal, but the signal file holds "
                f"{actual_count:,}. Correct the header."
            )
    if not frames:
        raise HeartglassError(
            f"the record is empty, or does not give its length. {REDOWNLOAD_HINT}"
        )
    return frames


def _decode_with_wfdb(
    data: bytes, offset: int, signals: list[WfdbSignalSpec], frames: int
) -> list[np.ndarray]:
    import wfdb

    # wfdb needs a header on disk and rejects some real ones. A minimal generated header also
    # keeps unvalidated paths and counts away from it.
    lines = [f"r {len(signals)} 1 {frames}"] + [
        f"r.dat {s.format}x{s.per_frame}+{offset} 1 0 0 {s.initial_value}" for s in signals
    ]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "r.dat").write_bytes(data)
        Path(directory, "r.hea").write_text("\n".join(lines) + "\n")
        try:
            record = wfdb.read_record(Path(directory, "r"), layout="expanded", kind="digital")
        except MemoryError:
            raise
        except Exception as error:  # wfdb and its FLAC library raise many exception types
            raise HeartglassError(
                "the signal file is damaged, or is not what the header describes. "
                f"{REDOWNLOAD_HINT}"
            ) from error
    return [np.ma.getdata(values) for values in record.signals.values]


def _sum_adc_values(blocks: AdcBlocks) -> np.ndarray:
    return np.concatenate([adc_values.sum(axis=1, dtype=np.int64) for adc_values, _ in blocks])


def _verify_checksums(totals: np.ndarray, signals: list[WfdbSignalSpec]) -> None:
    for total, signal in zip(totals.tolist(), signals, strict=True):
        if signal.checksum is not None and (total - signal.checksum) % 2**16:
            raise HeartglassError(
                "the signal file does not match the header's checksum, so one of them is damaged "
                f"or was edited. {REDOWNLOAD_HINT} After an edit on purpose, set the checksums to "
                "0."
            )


def _calibrate_samples(adc_values: np.ndarray, signals: list[WfdbSignalSpec]) -> np.ndarray:
    """Convert ADC values (signals, samples) to physical units."""
    # Single precision holds 24 bits, too few for a wider sample on a large baseline.
    precision = np.float64 if signals[0].format in (8, 32) else np.float32
    values: np.ndarray = adc_values.astype(precision)
    values -= np.array([signal.baseline for signal in signals], precision)[:, None]
    values /= np.array([signal.gain or 1 for signal in signals], precision)[:, None]
    missing = _STORAGE_FORMATS[signals[0].format][1]
    if missing is not None and adc_values.min() == missing:
        values[adc_values == missing] = np.nan
    for row, signal in enumerate(signals):
        if shift := signal.skew * signal.per_frame:
            values[row, :-shift] = values[row, shift:]
            values[row, -shift:] = np.nan
    return values
