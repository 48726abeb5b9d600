"""Cohort screening: exclusion of unusable and duplicate ECGs, and patient overlap checks."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heartglass.datasets.cohort import Cohort
from heartglass.datasets.targets import Target
from heartglass.ecg import Ecg
from heartglass.ecg.scale import check_cohort_scale, measure_amplitude_mv
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.tables.schema.record_linkage import link_records

_HASH_DIGITS = 16
_PBKDF2_ITERATIONS = 2000


def compute_fingerprint(ecg: Ecg) -> str:
    """Hash the signal at 1 µV resolution, so that a copy in another format has the same hash."""
    microvolts = np.rint(np.nan_to_num(ecg.signal).clip(-1e6, 1e6) * 1000).astype("<i4")
    layout = repr((round(ecg.fs), ecg.leads)).encode()
    return hashlib.sha256(layout + microvolts.tobytes()).hexdigest()[:_HASH_DIGITS]


def screen_cohort(
    cohort: Cohort,
    target: str | Target | None,
    process: Callable[[Ecg], Any],
    progress: Progress,
    *,
    check_scale: bool = True,
) -> tuple[Cohort, dict[str, Any]]:
    """Keep unique, readable ECGs with a reference value. Also return `process(ecg)` by record.

    `process` may reject an ECG by raising `HeartglassError`. The table gains a `fingerprint`
    column, and patients who share an ECG are merged. `check_scale` raises on a wrong gain.
    """
    cohort = cohort.exclude_rows(np.isnan(cohort.truth(target)), "No reference value")
    table, y_true, results, reasons, errors = cohort.table, cohort.truth(target), {}, {}, []
    first_row_by_hash: dict[str, int] = {}
    fingerprints, amplitudes = {}, []
    for row_index in progress.track("Reading", range(len(cohort))):
        record, stage = table.index[row_index], "Cannot be read"
        try:
            ecg = cohort.read(row_index)
            fingerprints[record], stage = compute_fingerprint(ecg), "Does not fit the model"
            if (first := first_row_by_hash.get(fingerprints[record])) is None:
                amplitudes.append(measure_amplitude_mv(ecg))
                results[record] = process(ecg)
                first_row_by_hash[fingerprints[record]] = row_index
                continue
        except HeartglassError as error:
            reasons[record] = f"{stage}: {_redact_error(error, Path(table['path'].iat[row_index]))}"
            errors.append(f"{record}: {error}")
            continue
        reasons[record] = "Repeats an earlier ECG"
        if y_true[first] != y_true[row_index]:
            reasons[table.index[first]] = "Is repeated with the opposite reference"
            results.pop(table.index[first], None)
    if check_scale:
        check_cohort_scale(amplitudes, cohort.name, "pass --no-gate")
    if errors and not results:
        raise HeartglassError(f"{cohort.name}: no ECG can be used. The first is {errors[0]}")
    hashed = table.assign(fingerprint=pd.Series(fingerprints, dtype=object))
    clusters = link_records([cohort.patients, pd.factorize(hashed["fingerprint"])[0]], len(table))
    hashed["patient"] = table["patient"].groupby(clusters).transform("first")
    return exclude_records(replace(cohort, table=hashed), reasons), results


def _redact_error(error: HeartglassError, path: Path) -> str:
    """Return the error's first sentence without the file name, which may identify a patient."""
    cause = str(error).removeprefix(f"{path}: ").partition(". ")[0].rstrip(".")
    name = rf"(\S*[/\\])?\b{re.escape(path.stem)}(\.[A-Za-z]\w*)"
    return re.sub(name, r"its \2 file", cause.replace(str(path.parent), ""))


def exclude_records(cohort: Cohort, reasons: dict[str, str]) -> Cohort:
    """Exclude the records in `reasons`, which maps each record to its exclusion reason."""
    for reason in dict.fromkeys(reasons.values()):
        cohort = cohort.exclude_rows(cohort.table.index.map(reasons.get) == reason, reason)
    return cohort


def check_classes(cohort: Cohort, target: str, min_patients: int, remedy: str = "") -> None:
    """Raise if either class of `target` has fewer than `min_patients` patients."""
    y_true, patients = cohort.truth(target), cohort.patients
    cases, controls = (len(set(patients[y_true == label])) for label in (1, 0))
    if min(cases, controls) < min_patients:
        summary = "; ".join(f"{len(e.records)}, {e.reason}" for e in cohort.exclusions[:8])
        raise HeartglassError(
            f"{cohort.name}: {cases} patients have {target} and {controls} do not, but at least "
            f"{min_patients} of each are needed. {summary and f'ECGs excluded: {summary}. '}"
            + (remedy or "Check the target, or use a larger cohort.")
        )


def compute_cohort_digest(cohort: Cohort, *targets: str | Target) -> str:
    """SHA-256 of a screened cohort's ECGs, patients and references."""
    parts = (cohort.table["fingerprint"], cohort.patients, *map(cohort.truth, targets))
    return hashlib.sha256(repr([part.tolist() for part in parts]).encode()).hexdigest()


def _hash_patient_ids(cohort: Cohort, ecgs: Sequence[str]) -> pd.Series:
    """Hash IDs with PBKDF2, salted by `ecgs`, since the ID space is small enough to enumerate."""
    salt, patients = "".join(ecgs[:2]).encode(), cohort.table["patient"]
    hashes = {
        patient: hashlib.pbkdf2_hmac(
            "sha256", str(patient).encode(), salt, _PBKDF2_ITERATIONS, 6
        ).hex()
        for patient in patients.unique()
    }
    return patients.map(hashes)


def compute_cohort_hashes(cohort: Cohort) -> dict[str, Any]:
    """Return the ECG and patient hashes that a model card stores to detect later overlap."""
    ecgs = sorted(cohort.table["fingerprint"])
    patients = sorted(set(_hash_patient_ids(cohort, ecgs)))
    return {"dataset": cohort.dataset or cohort.name, "ecgs": ecgs, "patients": patients}


def find_patient_overlap(
    cohort: Cohort,
    *,
    dataset: str,
    folds: Sequence[int] = (),
    ecgs: Sequence[str] = (),
    patients: Sequence[str] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Return two row masks: confirmed overlap with `compute_cohort_hashes`, and ID-only matches.

    Two hospitals may both have a patient 17. An ID match is confirmed within one known dataset, or
    when a shared ECG shows that both cohorts use the same patient IDs.
    """
    table, same_dataset = cohort.table, dataset == cohort.dataset
    same_ecg = table["fingerprint"].isin(ecgs)
    same_id = _hash_patient_ids(cohort, ecgs).isin(patients) if patients else same_ecg
    is_confirmed = table["patient"].isin(table["patient"][same_ecg])
    if same_dataset or (same_ecg & same_id).any():
        is_confirmed |= same_id
    if same_dataset and "fold" in table:
        is_confirmed |= table["fold"].isin(folds)
    return is_confirmed.to_numpy(), (same_id & ~is_confirmed).to_numpy()
