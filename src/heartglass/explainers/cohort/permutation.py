"""Permutation importance of leads and waves over a cohort (Breiman 2001)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, resample
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers import cohort_inputs
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.options import check_count
from heartglass.explainers.partition import WAVES, label_wave_samples, partition_ecg
from heartglass.explainers.registry import create_context
from heartglass.explainers.removal import build_isoelectric_baseline
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.stats.roc import compute_auroc

if TYPE_CHECKING:
    import pandas as pd

_POINTS_PER_WAVE = 48


@dataclass(frozen=True, eq=False, kw_only=True)
class PartImportance(Result):
    """The change in `metric` when a part is permuted between ECGs; `intact` is its base value.

    `repeats` has a row per permutation; `values` and `errors` are its mean and standard error.
    """

    target: str
    over: str
    metric: str
    intact: float
    values: pd.Series
    errors: pd.Series
    repeats: pd.DataFrame
    provenance: Provenance
    limb_names: Mapping[str, str] = field(repr=False, metadata=NOT_SERIALIZED)


def permutation_importance(
    model: Model,
    ecgs: Iterable[Ecg],
    target: str,
    *,
    labels: Any = None,
    over: str = "leads",
    repeats: int = 5,
    derive_limbs: bool = True,
    seed: int = 0,
) -> PartImportance:
    """Permute each part between the ECGs and measure the loss of performance.

    With `labels`, the loss is the decrease in AUROC, or for a regression the increase in mean
    absolute error. Without, it is the mean absolute score change. A lead is copied as recorded. A
    wave gets the donor's median shape, resampled to its duration, so timing is unchanged.
    """
    import pandas as pd

    index = model.index(target)
    check_choice("over", over, ("leads", "waves", "waves-by-lead"))
    check_count("repeats", repeats, 2, 1000)
    records = cohort_inputs.to_ecg_list(ecgs, 2)
    y_true = None
    if labels is not None:
        y_true = cohort_inputs.parse_labels(
            labels, target, len(records), binary=model.is_classifier
        )
        if model.is_classifier:
            cohort_inputs.check_both_classes(y_true, target)
    requests = [create_context(model, ecg.select(model.card.leads), seed) for ecg in records]
    rng = np.random.default_rng(seed)
    donors = np.stack([_sample_derangement(rng, len(records)) for _ in range(repeats)], axis=1)
    wave_shapes = cache(_compute_wave_shapes)

    original_scores = np.array([context.scores[index] for context in requests])
    swapped: dict[str, np.ndarray] = {}
    limb_names: dict[str, str] = {}
    for ecg_index, context in enumerate(requests):
        if over != "leads" and len(context.beats) == 0:
            continue
        ecg, signal = context.ecg, interpolate_gaps(context.ecg.signal)
        partition = partition_ecg(context, over, derive_limbs=derive_limbs)
        limb_names |= partition.limb_names
        part = partition.group_indices[:, None] * partition.shape[1] + partition.segment_indices
        masks = part == np.arange(len(partition))[:, None, None]
        for repeat, donor in enumerate(requests[other] for other in donors[ecg_index]):
            donor_signal = (
                _resample_donor(donor.ecg, ecg)
                if over == "leads"
                else _warp_wave_shapes(wave_shapes(donor), context)
            )
            mixed = signal + partition.derivation_matrix @ (
                masks * (donor_signal - signal)[partition.sources]
            )
            scores = model.evaluate(model.condition_signals(mixed, ecg.fs, ecg.leads), [ecg])[
                :, index
            ]
            # An ECG that lacks a wave keeps its score.
            for name, score in zip(partition.names, scores, strict=True):
                if name not in swapped:
                    swapped[name] = np.tile(original_scores, (repeats, 1))
                swapped[name][repeat, ecg_index] = score
    if not swapped:
        raise HeartglassError('no beat was found in any of these ECGs. Use over="leads".')

    metric, sign, compute_metric = _select_metric(model, y_true, original_scores)
    costs = pd.DataFrame(
        {
            name: [
                sign * (compute_metric(scores) - compute_metric(original_scores)) for scores in rows
            ]
            for name, rows in swapped.items()
        }
    )
    if over == "waves":
        costs = costs[[wave for wave in WAVES if wave in costs]]
    settings = {"over": over, "repeats": repeats, "derive_limbs": derive_limbs}
    return PartImportance(
        target=target,
        over=over,
        metric=metric,
        intact=compute_metric(original_scores),
        values=costs.mean().rename(target),
        errors=costs.sem().rename(target),
        repeats=costs,
        limb_names=limb_names,
        provenance=Provenance(
            cohort_inputs.hash_cohort(records, y_true), model.digest, seed, settings
        ),
    )


def _select_metric(
    model: Model, y_true: np.ndarray | None, original_scores: np.ndarray
) -> tuple[str, int, Callable[[np.ndarray], float]]:
    """Return the metric's name, +1 if higher is worse or else -1, and its function."""
    if y_true is not None and model.is_classifier:
        return "fall in AUROC", -1, lambda scores: float(compute_auroc(y_true, scores))
    name = "mean absolute change of the score" if y_true is None else "rise in mean absolute error"
    reference = original_scores if y_true is None else y_true
    return name, 1, lambda scores: float(np.abs(scores - reference).mean())


def _sample_derangement(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return a random cyclic permutation, so that no ECG is its own donor."""
    order = rng.permutation(count)
    return np.roll(order, 1)[np.argsort(order)]


def _resample_donor(donor: Ecg, ecg: Ecg) -> np.ndarray:
    signal = resample(interpolate_gaps(donor.signal), donor.fs, ecg.fs)
    return signal.take(np.arange(ecg.samples), axis=1, mode="wrap")


def _find_wave_runs(context: ExplanationContext) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the wave index, first sample and length of each contiguous run of one wave."""
    wave = label_wave_samples(context.ecg, context.beats)
    starts = np.flatnonzero(np.diff(wave, prepend=-1))
    return wave[starts], starts, np.diff(starts, append=len(wave))


def _compute_wave_shapes(context: ExplanationContext) -> np.ndarray:
    """Return each wave's median shape minus the isoelectric line: (leads, waves * points).

    An absent wave is 0.
    """
    signal = interpolate_gaps(context.ecg.signal) - build_isoelectric_baseline(context)
    wave_shapes = np.zeros((len(signal), len(WAVES), _POINTS_PER_WAVE), np.float32)
    if len(context.beats):
        waves, starts, lengths = _find_wave_runs(context)
        positions = starts[:, None] + (lengths[:, None] - 1) * np.linspace(0, 1, _POINTS_PER_WAVE)
        sampled = _interpolate_rows(signal, positions)
        for wave in np.unique(waves):
            wave_shapes[:, wave] = np.median(sampled[:, waves == wave], axis=1)
    return wave_shapes.reshape(len(signal), -1)


def _warp_wave_shapes(wave_shapes: np.ndarray, context: ExplanationContext) -> np.ndarray:
    """Resample a donor's wave `shapes` to this ECG's wave boundaries: (leads, samples)."""
    waves, starts, lengths = _find_wave_runs(context)
    wave, start, length = (np.repeat(x, lengths) for x in (waves, starts, lengths))
    progress = (np.arange(context.ecg.samples) - start) / np.maximum(length - 1, 1)
    positions = wave * _POINTS_PER_WAVE + progress * (_POINTS_PER_WAVE - 1)
    return build_isoelectric_baseline(context) + _interpolate_rows(wave_shapes, positions)


def _interpolate_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.array([np.interp(positions, np.arange(len(row)), row) for row in rows], np.float32)
