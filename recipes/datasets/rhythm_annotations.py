"""Annotated rhythm episodes, as in CPSC 2021 (Wang et al.) and MIT-BIH."""

from pathlib import Path

import numpy as np


def read_episodes(path: Path, fs: float, seconds: float, *rhythms: str) -> np.ndarray:
    """Rows of (start, stop) in seconds, of `rhythms`, such as "(AFL", in an annotation file."""
    import wfdb

    annotations = wfdb.read_annotations(path)
    changes = np.flatnonzero(np.equal(annotations.symbols, "+"))
    edges = np.minimum(
        np.append(np.asarray(annotations.sample_indices)[changes] / fs, seconds), seconds
    )
    is_match = np.array([annotations.notes[k].startswith(rhythms) for k in changes], bool)
    return np.column_stack([edges[:-1], edges[1:]])[is_match]


def read_af_episodes(path: Path, fs: float, seconds: float) -> np.ndarray:
    return read_episodes(path, fs, seconds, "(AFIB")
