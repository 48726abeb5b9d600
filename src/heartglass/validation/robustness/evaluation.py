"""Robustness test: score each ECG under every corruption and compare with its clean score."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from heartglass.datasets.cohort import Cohort
from heartglass.datasets.recorded_noise import NoiseRecording
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED
from heartglass.stats.diagnostic import (
    DiagnosticAccuracy,
    compute_accuracy,
    compute_auroc_difference,
)
from heartglass.stats.intervals import Interval, estimate_paired_difference
from heartglass.validation.ecg_features import get_chunk_key, select_file_columns, split_into_chunks
from heartglass.validation.robustness.corruptions import (
    Corruption,
    CorruptionGroup,
    NoiseType,
    list_corruptions,
    preprocess_corrupted,
)
from heartglass.validation.robustness.output_changes import evaluate_output_change
from heartglass.validation.study import AuditStudy

# A loss counts as harm if it is this large and its interval excludes zero.
HARMFUL_RATE_LOSS, HARMFUL_AUROC_LOSS = 0.05, 0.02


@dataclass(frozen=True, eq=False, kw_only=True)
class CorruptionResult(DiagnosticAccuracy):
    """Changes are paired, corrupted minus clean.

    `reaching_mv` is the RMS change that is left after the card's resampling and filters.
    `harms` names the changes that count as harm.
    """

    name: str
    level: str
    reaching_mv: float
    auroc_change: Interval
    sensitivity_change: Interval
    specificity_change: Interval
    flipped: int
    turned_positive: int
    turned_negative: int
    harms: tuple[str, ...]
    noise_type: NoiseType | None = field(repr=False, metadata=NOT_SERIALIZED)
    title: str = field(repr=False, metadata=NOT_SERIALIZED)


@dataclass(frozen=True)
class RobustnessResult[Row]:
    """`refused` names the corruptions under which the model gave no score."""

    reversals: tuple[Row, ...]
    noise: tuple[Row, ...]
    faults: tuple[Row, ...]
    refused: tuple[str, ...]


class CorruptedScores(NamedTuple):
    """`scores` is (ECGs, labels)."""

    corruption: Corruption
    scores: np.ndarray
    reaching_mv: float


def evaluate_robustness(
    study: AuditStudy, recorded: dict[str, NoiseRecording], seed: int, progress: Progress
) -> RobustnessResult[Any]:
    """Rows are `CorruptionResult` with a yes/no reference, and otherwise `OutputChange`."""
    index, sign = study.classifier.index, study.classifier.sign
    clean_scores = sign * study.risks[:, None]
    results, refused = score_corruptions(study, [index], clean_scores, recorded, seed, progress)
    evaluate = _evaluate_corruption if study.is_binary else evaluate_output_change
    reversals, noise, faults = (
        tuple(
            evaluate(study, corruption, sign * scores[:, 0], reaching_mv)
            for corruption, scores, reaching_mv in results
            if corruption.group is group
        )
        for group in CorruptionGroup
    )
    return RobustnessResult(reversals, noise, faults, tuple(refused))


def score_corruptions(
    study: AuditStudy,
    indices: list[int],
    clean_scores: np.ndarray,
    recorded: dict[str, NoiseRecording],
    seed: int,
    progress: Progress,
) -> tuple[list[CorruptedScores], list[str]]:
    """Score the labels `indices` under each corruption. Also name those that gave no score."""
    model, files = study.classifier.model, select_file_columns(study.cohort)
    corruptions = list(list_corruptions(study.lead_sets, model.card.leads, recorded))
    base_key = repr((model.digest, indices, seed, recorded, [s[:3] for s in corruptions]))

    def get_key(rows: range) -> object:
        # A plain function's digest is only its name, so the key also has the clean scores.
        return base_key, clean_scores[rows].tolist(), get_chunk_key(files, rows)

    score_chunk = partial(_score_chunk, model, indices, files, clean_scores, corruptions, seed)
    chunks = progress.map_resumable("Robustness", score_chunk, split_into_chunks(files), get_key)
    results, refused = [], []
    for corruption, values in zip(corruptions, np.concatenate(chunks, axis=1), strict=True):
        if np.isnan(values).any():
            refused.append(f"{corruption.name} {corruption.level}".strip())
        else:
            results.append(
                CorruptedScores(corruption, values[:, 1:], float(values[:, 0].mean() ** 0.5))
            )
    return results, refused


def _score_chunk(
    model: Model,
    indices: list[int],
    cohort: Cohort,
    clean_scores: np.ndarray,
    corruptions: Sequence[Corruption],
    seed: int,
    rows: range,
) -> list[object]:
    """Return (corruptions, ECGs, 1 + labels): the input's mean square change, and the scores."""
    results = np.full((len(corruptions), len(rows), 1 + len(indices)), np.nan)
    # Seed by fingerprint, so that the noise is independent of the chunking and the level.
    seeds = [[seed, int(x, 16)] for x in cohort.table["fingerprint"].iloc[rows]]
    batch_slice = slice(0, 0)
    for clean, ecgs in model.iter_batches(map(cohort.read, rows)):
        batch_slice = slice(batch_slice.stop, batch_slice.stop + len(ecgs))
        job_model = model.compile_for_job(clean, ecgs, len(cohort) * len(corruptions))
        corrupted = preprocess_corrupted(model, ecgs, seeds[batch_slice], corruptions)
        for (conditioned, change, edited), out in zip(
            corrupted, results[:, batch_slice], strict=True
        ):
            mean_squares = np.einsum("nct,nct->n", change, change) / change[0].size
            out[:, 0] = mean_squares * model.card.millivolts_per_unit**2
            if not (mean_squares.any() or model.card.tabular):
                out[:, 1:] = clean_scores[rows][batch_slice]
                continue
            with suppress(HeartglassError):
                out[:, 1:] = job_model.evaluate(conditioned, edited)[:, indices]
    return list(results.tolist())


def _evaluate_corruption(
    study: AuditStudy, corruption: Corruption, risks: np.ndarray, reaching_mv: float
) -> CorruptionResult:
    y_true, patient_ids, before = study.y_true, study.patient_ids, study.y_pred
    after = study.classifier.predict(risks)
    auroc_delta, _ = compute_auroc_difference(y_true, study.risks, risks, patient_ids)
    sensitivity = estimate_paired_difference(before[y_true], after[y_true], patient_ids[y_true])
    specificity = estimate_paired_difference(
        ~before[~y_true], ~after[~y_true], patient_ids[~y_true]
    )
    changes = {
        "auroc_change": (auroc_delta, HARMFUL_AUROC_LOSS),
        "sensitivity_change": (sensitivity, HARMFUL_RATE_LOSS),
        "specificity_change": (specificity, HARMFUL_RATE_LOSS),
    }
    return CorruptionResult(
        **vars(compute_accuracy(y_true, risks, after, patient_ids)),
        name=corruption.name,
        level=corruption.level,
        title=corruption.title,
        noise_type=corruption.noise_type,
        reaching_mv=reaching_mv,
        auroc_change=auroc_delta,
        sensitivity_change=sensitivity,
        specificity_change=specificity,
        flipped=int(np.sum(before != after)),
        turned_positive=int(np.sum(after & ~before)),
        turned_negative=int(np.sum(before & ~after)),
        harms=tuple(k for k, (x, limit) in changes.items() if x.value <= -limit and x.high < 0),
    )
