"""Validation and hashing of the ECGs and labels that the cohort-level methods accept."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, check_choice
from heartglass.models.model import Model, iter_ecgs


def to_ecg_list(ecgs: Ecg | Iterable[Ecg], min_count: int) -> list[Ecg]:
    cohort = list(iter_ecgs(ecgs))
    if len(cohort) < min_count:
        raise HeartglassError(f"`ecgs` must contain at least {min_count} ECGs; got {len(cohort)}.")
    return cohort


def hash_cohort(ecgs: Sequence[Ecg], y_true: np.ndarray | None = None) -> str:
    labels = b"" if y_true is None else y_true.tobytes()
    return hashlib.sha256("".join(ecg.digest() for ecg in ecgs).encode() + labels).hexdigest()


def parse_labels(labels: Any, target: str, count: int, *, binary: bool) -> np.ndarray:
    """Return the true value of `target` for each ECG, in order.

    `labels` is a table with a column per label, or has one entry per ECG: a number, a boolean, a
    label name, or a collection of label names.
    """
    if hasattr(labels, "keys") and not hasattr(labels, "dtype"):
        check_choice("target, as a column of labels,", target, map(str, labels.keys()))
        labels = labels[target]
    try:
        y_true = np.array([_parse_label(entry, target) for entry in labels], float)
    except (TypeError, ValueError) as error:
        raise HeartglassError(
            f"labels must be a table with a column {target}, or one entry for each ECG ({error})."
        ) from error
    if y_true.shape != (count,):
        raise HeartglassError(
            f"there are {count} ECGs but {len(y_true)} labels. Give one for each."
        )
    if not np.isfinite(y_true).all() or (binary and not np.isin(y_true, (0, 1)).all()):
        kind = "true or false" if binary else "a number"
        raise HeartglassError(f"each label for {target} must be {kind}, and none may be missing.")
    return y_true


def _parse_label(entry: Any, target: str) -> Any:
    if isinstance(entry, str):
        return entry == target
    if not isinstance(entry, Iterable):
        return entry
    if not all(isinstance(name, str) for name in entry):
        raise TypeError("a row of numbers does not say which column is which")
    return target in entry


def check_both_classes(y_true: np.ndarray, target: str, source: str = "the labels") -> None:
    if y_true.min() == y_true.max():
        raise HeartglassError(
            f"by {source}, {'every' if y_true[0] else 'no'} ECG has {target}. "
            "Use a cohort with both cases and controls."
        )


def apply_threshold(model: Model, scores: np.ndarray, target: str) -> np.ndarray | None:
    """Return whether each score reaches the threshold of `target`; None if it has no threshold."""
    threshold = model.threshold(target)
    return None if threshold is None else model.to_outputs(scores) >= threshold


def get_patient_ids(ecgs: Any, patients: Any, count: int) -> np.ndarray:
    """Integer codes from `patients`, else from a `Cohort`; otherwise one patient per ECG."""
    ids = getattr(ecgs, "patients", range(count)) if patients is None else list(patients)
    if len(ids) != count:
        raise HeartglassError(
            f"there are {count} ECGs but {len(ids)} `patients`. Give one for each."
        )
    return np.unique(np.array(ids, str), return_inverse=True)[1]
