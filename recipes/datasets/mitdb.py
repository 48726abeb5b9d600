"""The MIT-BIH Arrhythmia Database (Moody and Mark), in de Chazal's split by patient."""

from pathlib import Path

import numpy as np

# Record 201 is left out of DS1, because DS2's record 202 is the same person.
DS1 = (101, 106, 108, 109, 112, 114, 115, 116, 118, 119, 122, 124, 203, 205, 207, 208, 209, 215,
       220, 223, 230)  # fmt: skip
DS2 = (100, 103, 105, 111, 113, 117, 121, 123, 200, 202, 210, 212, 213, 214, 219, 221, 222, 228,
       231, 232, 233, 234)  # fmt: skip
# The classes of ANSI/AAMI EC57 as WFDB's comparison has them: the escape beats e and j are S.
# Ventricular flutter waves, which only DS1 has, count as V.
_SYMBOLS = {"N": "NLR", "S": "AaJSej", "V": "VE!", "F": "F", "Q": "/fQ"}
_CLASS_OF = {symbol: name for name, symbols in _SYMBOLS.items() for symbol in symbols}


def read_beats(directory: Path, number: int) -> tuple[np.ndarray, np.ndarray]:
    """The time in seconds, and the class, of every annotated beat and ventricular flutter wave."""
    import wfdb

    annotations = wfdb.read_annotations(directory / f"{number}.atr")
    classes = np.array([_CLASS_OF.get(symbol, "") for symbol in annotations.symbols])
    return np.asarray(annotations.sample_indices)[classes != ""] / 360, classes[classes != ""]


def read_beat_times(directory: Path, number: int) -> np.ndarray:
    return read_beats(directory, number)[0]
