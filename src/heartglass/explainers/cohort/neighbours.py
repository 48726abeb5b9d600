"""The nearest neighbours of an ECG in a reference cohort, in the model's feature space."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from heartglass.datasets.cohort import Cohort
from heartglass.datasets.targets import find_cohort_column
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers import cohort_inputs
from heartglass.explainers.context import ExplanationContext, NotApplicableError
from heartglass.explainers.gradient import requirements
from heartglass.explainers.options import check_count
from heartglass.explainers.result import Explanation
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED
from heartglass.tables.columns import to_numeric_array

_MAX_QUERIES = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighboursExplanation(Explanation):
    """`table` has a row for each of `ecgs`: its record, distance, label and output.

    Its `kind` is "alike" if the label matches the prediction for the explained ECG, and "opposite"
    otherwise. `values` are the distances.
    """

    table: pd.DataFrame
    ecgs: tuple[Ecg, ...] = field(repr=False, metadata=NOT_SERIALIZED)


def explain_neighbours(
    context: ExplanationContext,
    target: str,
    *,
    reference: Iterable[Ecg] | None = None,
    labels: Any = None,
    count: int = 3,
    space: str = "auto",
) -> NeighboursExplanation:
    """Find the `count` nearest reference ECGs with the target, and as many without.

    Distance is Euclidean between the inputs of the network's last layer, or between scores for a
    black-box model. `labels` defaults to a `Cohort`'s labels, or else to the model's predictions.
    """
    model, label_index = context.model, context.model.index(target)
    if reference is None:
        raise HeartglassError(
            "neighbours needs ECGs to search. Pass reference=[...] with labels=[...], "
            "or --reference on the command line."
        )
    check_count("count", count, 1, 1000)
    check_choice("space", space, ("auto", "features", "scores"))
    if isinstance(reference, Cohort) and labels is None:
        reference, labels = _select_labelled(reference, target, model)
    ecgs = cohort_inputs.to_ecg_list(reference, 2)
    records = [f"ECG {index}" for index in range(len(ecgs))]
    records = list(reference.table.index) if isinstance(reference, Cohort) else records
    scores = model.scores([context.ecg, *ecgs])
    points, notes = _embed_ecgs(model, [context.ecg, *ecgs], scores, space)
    is_predicted = cohort_inputs.apply_threshold(model, scores[:, label_index], target)
    if labels is not None:
        y_true = cohort_inputs.parse_labels(labels, target, len(ecgs), binary=model.is_classifier)
    else:
        y_true = scores[1:, label_index] if is_predicted is None else is_predicted[1:].astype(float)
        notes.append("No labels were given, so these are the model's own.")

    distances = cdist(points[:1], points[1:])[0]
    kinds = np.full(len(ecgs), "nearest")
    if is_predicted is not None:
        is_case = (
            y_true > 0
            if model.is_classifier or labels is None
            else y_true >= model.threshold(target)
        )
        kinds = np.where(is_case == is_predicted[0], "alike", "opposite")
        if len(set(kinds)) == 1:
            notes.append(f"Every reference ECG is {kinds[0]} in label.")
    table = pd.DataFrame(
        {
            "kind": kinds,
            "place": np.arange(len(ecgs)),
            "record": records,
            "distance": distances,
            "label": y_true,
            "output": model.to_outputs(scores[1:, label_index]),
        }
    )
    # Exclude the explained ECG if the reference contains it.
    own_digest = context.ecg.digest()
    table = table[[ecg.digest() != own_digest for ecg in ecgs]]
    table = table.sort_values(["kind", "distance"]).groupby("kind").head(count)
    names = [f"{row.kind}: {row.record}" for row in table.itertuples()]
    return NeighboursExplanation(
        method="neighbours",
        target=target,
        score=float(scores[0, label_index]),
        output=float(model.to_outputs(scores[0, label_index])),
        values=pd.Series(table["distance"].to_numpy(), names, name=target),
        errors=pd.Series(0.0, names, name=target),
        checks=_compute_checks(points[1:], scores[1:, label_index], distances, count, context.seed),
        provenance=context.build_provenance(
            reference=cohort_inputs.hash_cohort(ecgs, y_true), count=count, space=space
        ),
        context=context,
        unit="distance",
        notes=tuple(notes),
        table=table.reset_index(drop=True),
        ecgs=tuple(ecgs[index] for index in table["place"]),
    )


def _select_labelled(
    reference: Cohort, target: str, model: Model
) -> tuple[Cohort, np.ndarray | None]:
    """Return the labelled rows and their labels; (reference, None) without a column."""
    try:
        column = find_cohort_column(target, reference.table)
    except HeartglassError:
        return reference, None
    y_true = (
        reference.truth(column)
        if model.is_classifier
        else to_numeric_array(reference.table[column])
    )
    return reference.exclude_rows(np.isnan(y_true), "No label"), y_true[~np.isnan(y_true)]


def _embed_ecgs(
    model: Model, ecgs: Sequence[Ecg], scores: np.ndarray, space: str
) -> tuple[np.ndarray, list[str]]:
    if space == "scores":
        return scores, []
    try:
        scorer = requirements.require_graph(model)
        from heartglass.explainers.gradient.embedding import compute_embeddings

        return compute_embeddings(model, scorer, ecgs), []
    except NotApplicableError as error:
        if space == "features":
            raise
        return scores, [f"Distances are between the model's scores, not its features: {error}"]


def _compute_checks(
    points: np.ndarray, scores: np.ndarray, distances: np.ndarray, count: int, seed: int
) -> dict[str, float]:
    """Return the leave-one-out k-NN R² of the scores, and the nearest distance's quantile."""
    queries = np.random.default_rng(seed).permutation(len(points))[:_MAX_QUERIES]
    pairwise = cdist(points[queries], points)
    pairwise[np.arange(len(queries)), queries] = np.inf
    predicted = scores[np.argsort(pairwise, axis=1)[:, : min(count, len(points) - 1)]].mean(axis=1)
    variance = scores.var()
    return {
        "r_squared": float(1 - np.mean((predicted - scores[queries]) ** 2) / variance)
        if variance
        else np.nan,
        "remoteness": float(np.mean(pairwise.min(axis=1) < distances.min())),
    }
