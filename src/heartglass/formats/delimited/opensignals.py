"""OpenSignals text files (BITalino and biosignalsplux), whose second line is a JSON header."""

import io
import json

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.formats.recording import RawChannel, RawRecording
from heartglass.parsing import check_gap_size, translate_parser_errors


def parse_export(text: str) -> RawRecording | None:
    """Parse an OpenSignals file, or return None if `text` is another kind of table."""
    if not text.startswith("# OpenSignals"):
        return None
    with translate_parser_errors("an OpenSignals text file"):
        devices = json.loads(text.split("\n", 2)[1].lstrip("# ")).values()
        table = np.loadtxt(io.StringIO(text), ndmin=2).T
        # The columns of several devices stand side by side, each group ending with its sensors.
        for device in sorted(devices, key=lambda device: device.get("position", 0)):
            columns, table = np.split(table, [len(device["column"])])
            sensors = [sensor.upper() for sensor in device["sensor"]]
            # RAW is a channel for which the user chose no sensor type.
            kind = "ECG" if any(sensor.startswith("ECG") for sensor in sensors) else "RAW"
            indices = [k - len(sensors) for k, name in enumerate(sensors) if name.startswith(kind)]
            if indices and (kind == "ECG" or len(devices) == 1):
                positions = _compute_sample_indices(columns[0])
                check_gap_size(positions[-1] * len(indices), len(positions) * len(indices))
                signals = np.full((len(indices), positions[-1] + 1), np.nan, np.float32)
                for signal, index in zip(signals, indices, strict=True):
                    signal[positions] = columns[index]
                    if not device.get("convertedValues"):
                        signal -= 2.0 ** (device["resolution"][index] - 1)
                name, fs = "ECG" if kind == "ECG" else None, float(device["sampling rate"])
                unit = "mV" if device.get("convertedValues") and kind == "ECG" else None
                return RawRecording([RawChannel(name, signal, fs, unit) for signal in signals])
    raise HeartglassError("none of its sensors is an ECG. Export the ECG channel.")


def _compute_sample_indices(sequence_numbers: np.ndarray) -> np.ndarray:
    """Sample indices from the nSeq counter, which wraps at a power of 2 and skips lost frames."""
    period = 2 ** int(sequence_numbers.max()).bit_length()
    return np.r_[0, np.cumsum((np.diff(sequence_numbers) - 1) % period + 1)].astype(np.int64)
