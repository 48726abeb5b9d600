"""Cardiologists' wave boundaries: LUDB (Kalyakulina et al.) and the QT Database (Laguna et al.)."""

from pathlib import Path
from typing import Literal

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import STANDARD

# Per kind of wave ("p", "qrs", "t"), rows of onset, peak and end in seconds; NaN where unmarked.
WaveAnnotations = dict[str, np.ndarray]


def read_wave_annotations(path: Path, fs: float) -> WaveAnnotations:
    """Parse a WFDB annotation file in which "(" and ")" enclose each wave's peak."""
    import wfdb

    annotations = wfdb.read_annotations(path)
    symbols = ["", *annotations.symbols, ""]
    times = np.pad(np.asarray(annotations.sample_indices) / fs, 1)
    rows: dict[str, list[list[float]]] = {"p": [], "qrs": [], "t": []}
    for i, symbol in enumerate(symbols):
        if symbol not in ("", "(", ")", "u"):
            onset = times[i - 1] if symbols[i - 1] == "(" else np.nan
            end = times[i + 1] if symbols[i + 1] == ")" else np.nan
            rows[symbol if symbol in rows else "qrs"].append([onset, times[i], end])
    return {kind: np.reshape(triples, (-1, 3)) for kind, triples in rows.items()}


def list_ludb_records(directory: Path, split: Literal["train", "development", "test"]) -> list[int]:
    """The record numbers of one part. Each record is a different person."""

    def get_split(number: int) -> str:
        return "test" if number % 5 == 0 else "development" if number % 10 == 1 else "train"

    numbers = sorted(int(path.stem) for path in directory.glob("data/*.hea"))
    return [number for number in numbers if get_split(number) == split]


def read_ludb_record(directory: Path, number: int) -> tuple[Ecg, dict[str, WaveAnnotations]]:
    """A record and its marks by lead. The first and last beats have none."""
    import wfdb

    stem = directory / "data" / str(number)
    record = wfdb.read_record(stem, layout="uniform", kind="digital")
    # The headers' gains scale every lead to 1 mV; the digital values are the true microvolts.
    ecg = Ecg(record.signals.values.T / 1000, record.metadata.fs, STANDARD)
    waves = {
        lead: read_wave_annotations(stem.with_suffix(f".{lead.lower()}"), ecg.fs)
        for lead in ecg.leads
    }
    return ecg, waves


def read_qtdb_record(directory: Path, name: str) -> tuple[Ecg, WaveAnnotations]:
    """A record and the marks that its two leads share. Only some beats have them."""
    import wfdb

    # Some headers give no gain; WFDB's default of 5 uV a step is right for this database.
    record = wfdb.read_record(directory / name, layout="uniform")
    ecg = Ecg(record.signals.values.T, record.metadata.fs, ["first", "second"])
    return ecg, read_wave_annotations(directory / f"{name}.q1c", ecg.fs)
