"""Dose-response curves: one label's output as a function of one feature, in clinical units."""

from dataclasses import dataclass, replace

import numpy as np

from heartglass.explainers.editing.edit_scorer import EditScorer
from heartglass.explainers.editing.interventions import SCALAR_FEATURES, Intervention

_DOSE_COUNT = 9


@dataclass(frozen=True)
class DoseResponse:
    """`crossing` is the dose nearest to `recorded` at which the prediction flips, or None.

    `end` is the dose of the complete intervention.
    """

    feature: str
    name: str
    unit: str
    recorded: float
    doses: tuple[float, ...]
    outputs: tuple[float, ...]
    crossing: float | None
    end: float


def get_threshold_score(scorer: EditScorer, label: str) -> float | None:
    model = scorer.context.model
    threshold = model.threshold(label)
    return None if threshold is None else float(model.to_scores(np.array(threshold)))


def compute_dose_response(
    scorer: EditScorer, label: str, intervention: Intervention
) -> DoseResponse:
    """Sweep a scalar over its clinical range, or a shape from recorded to `intervention.value`."""
    model, value_range = scorer.context.model, scorer.get_range(intervention)
    column, threshold = model.index(label), get_threshold_score(scorer, label)
    scalar = SCALAR_FEATURES.get(intervention.feature)
    # A shape is swept by fraction, because its measured amplitude is not linear in the edit.
    start, end = (value_range.start, value_range.end) if scalar else (0.0, 1.0)
    ends = (min(scalar.low, start), max(scalar.high, start)) if scalar else (start, end)
    curve = {start: scorer.base_scores[column]}

    def evaluate_doses(requested: np.ndarray) -> None:
        requested = np.unique(requested.round() if is_count else requested)
        doses = [dose for dose in requested.tolist() if dose not in curve]
        interventions = [
            Intervention(intervention.feature, dose)
            if scalar
            else replace(intervention, fraction=round(dose, 6))
            for dose in doses
        ]
        scores = scorer.score_interventions([[dosed] for dosed in interventions])[:, column]
        curve.update(
            (d, score) for d, score in zip(doses, scores, strict=True) if not np.isnan(score)
        )

    def find_bracket() -> tuple[float, float] | None:
        doses = sorted(curve)
        is_predicted = [threshold is not None and curve[dose] >= threshold for dose in doses]
        changes = [(doses[i], doses[i + 1]) for i in np.flatnonzero(np.diff(is_predicted))]
        # Prefer a crossing in the intervention's direction, then the nearest one.
        direction = end - start
        get_offset = lambda pair: sum(pair) / 2 - start  # noqa: E731
        return min(
            changes,
            key=lambda pair: (get_offset(pair) * direction < 0, abs(get_offset(pair))),
            default=None,
        )

    # A count has no unit, and only whole doses.
    is_count = not value_range.unit
    evaluate_doses(np.append(np.linspace(*ends, _DOSE_COUNT), end))
    crossing = None
    if pair := find_bracket():
        evaluate_doses(np.linspace(*pair, 5))
    if (pair := find_bracket()) and threshold is not None:
        low, high = pair
        crossing = float(low + (high - low) * (threshold - curve[low]) / (curve[high] - curve[low]))
    if not scalar:
        value_range = scorer.get_range(replace(intervention, fraction=crossing or 1.0))
        # Of several fractions with the same amplitude, the smallest is kept.
        curve = {value_range.interpolate(k): curve[k] for k in sorted(curve, reverse=True)}
        crossing = None if crossing is None else value_range.interpolate(crossing)
    doses = sorted(curve)
    outputs = model.to_outputs(np.array([curve[dose] for dose in doses]))
    return DoseResponse(
        intervention.feature,
        value_range.name,
        value_range.unit,
        value_range.start,
        tuple(doses),
        tuple(outputs.tolist()),
        crossing,
        end if scalar else value_range.end,
    )
