"""Export of scan results as a WFDB annotation file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.errors import HeartglassError
from heartglass.files import PathLike, write_atomically
from heartglass.holter import spans
from heartglass.holter.events import EventKind

_SUFFIX = ".hg"
_ALL_SIGNALS_UNREADABLE = -1
# WFDB's rhythm labels. Where events overlap, the later entry applies. "(N" is any other rhythm.
_RHYTHM_NOTES = {
    EventKind.PACING: "(P",
    EventKind.VENTRICULAR_BIGEMINY: "(B",
    EventKind.VENTRICULAR_TRIGEMINY: "(T",
    EventKind.SUPRAVENTRICULAR_TACHYCARDIA: "(SVTA",
    EventKind.IDIOVENTRICULAR_RHYTHM: "(IVR",
    EventKind.AV_BLOCK: "(BII",
    EventKind.ATRIAL_FLUTTER: "(AFL",
    EventKind.ATRIAL_FIBRILLATION: "(AFIB",
    EventKind.VENTRICULAR_TACHYCARDIA: "(VT",
    EventKind.VENTRICULAR_FIBRILLATION: "(VF",
}


def check_annotation_path(path: PathLike) -> None:
    """Refuse to overwrite a non-.hg file: it may hold a record's signal or reference labels."""
    target = Path(path)
    if not target.suffix or (target.suffix.lower() != _SUFFIX and target.exists()):
        cause = "the file exists and may be part of a record"
        raise HeartglassError(
            f"{path}: {cause if target.suffix else 'the annotation path has no extension'}. "
            f"Use the record's name, as in {target.stem or 'record'}{_SUFFIX}."
        )


def write_annotations(
    path: PathLike,
    *,
    beats: pd.DataFrame,
    events: pd.DataFrame,
    unreadable: pd.DataFrame,
    fs: float,
    seconds: float,
) -> Path:
    """Write a class symbol per beat, "+" per rhythm change and "~" per signal quality change."""
    import wfdb

    check_annotation_path(path)

    def build_rows(
        times: pd.Series, symbol: object, note: object = "", subtype: int = 0
    ) -> pd.DataFrame:
        return pd.DataFrame({"time": times, "symbol": symbol, "note": note, "subtype": subtype})

    codes = np.zeros(round(seconds * spans.TICKS_PER_S), np.int8)
    for code, kind in enumerate(_RHYTHM_NOTES, 1):
        rows = events.loc[events["kind"] == kind, ["start", "stop"]].to_numpy()
        codes[spans.to_mask(rows, len(codes))] = code
    changes = np.r_[0, np.flatnonzero(np.diff(codes)) + 1]
    notes = np.array(["(N", *_RHYTHM_NOTES.values()])[codes[changes]]
    table = pd.concat(
        [
            build_rows(pd.Series(changes / spans.TICKS_PER_S), "+", notes),
            build_rows(unreadable["start"], "~", subtype=_ALL_SIGNALS_UNREADABLE),
            build_rows(unreadable["stop"], "~"),
            build_rows(beats["r_peak"], beats["class"].astype(str)),
        ]
    ).sort_values("time", kind="stable")
    samples = (table["time"] * fs).round().clip(upper=round(seconds * fs) - 1)
    annotation = wfdb.Annotation(
        "scan",
        "hg",
        sample_indices=samples.to_numpy(int),
        symbols=table["symbol"].tolist(),
        subtypes=table["subtype"].to_numpy(int),
        notes=table["note"].tolist(),
        fs=fs,
    )
    with tempfile.TemporaryDirectory() as directory:
        wfdb.write_annotations(Path(directory, "scan.hg"), annotation)
        return write_atomically(path, Path(directory, "scan.hg").read_bytes())
