"""Robustness without a yes/no reference: flipped calls, and changes of output and of error."""

from dataclasses import dataclass

import numpy as np

from heartglass.stats.intervals import Interval, estimate_mean, estimate_proportion
from heartglass.validation.robustness.corruptions import Corruption
from heartglass.validation.study import AuditStudy, ReferenceKind

# Harm: a fraction of flipped calls, or a relative rise in MAE, whose interval lies above this.
HARMFUL_FLIPPED_FRACTION, HARMFUL_MAE_RISE = 0.05, 0.05


@dataclass(frozen=True, kw_only=True)
class OutputChange:
    """Changes are paired, corrupted minus clean. A field that does not apply is NaN or None."""

    name: str
    level: str
    title: str
    reaching_mv: float
    output_change: Interval
    absolute_change: Interval
    mae_change: Interval
    flipped_fraction: Interval
    turned_positive: int | None
    turned_negative: int | None
    harms: tuple[str, ...]


def evaluate_output_change(
    study: AuditStudy, corruption: Corruption, risks: np.ndarray, reaching_mv: float
) -> OutputChange:
    classifier, patient_ids = study.classifier, study.patient_ids
    before, after = (classifier.to_outputs(x).astype(float) for x in (study.risks, risks))
    mae_change, flipped, harms = Interval(), Interval(), []
    turned_positive = turned_negative = None
    if study.reference_kind is ReferenceKind.CONTINUOUS:
        old_errors, new_errors = (np.abs(x - study.reference_values) for x in (before, after))
        mae_change = estimate_mean(new_errors - old_errors, patient_ids)
        harms += ["mae_change"] * bool(mae_change.low > HARMFUL_MAE_RISE * old_errors.mean())
    if classifier.has_threshold:
        is_positive = classifier.predict(risks)
        is_flipped = is_positive != study.y_pred
        flipped = estimate_proportion(is_flipped, patient_ids)
        turned_positive = int(np.sum(is_flipped & is_positive))
        turned_negative = int(np.sum(is_flipped & ~is_positive))
        harms += ["flipped_fraction"] * (flipped.low > HARMFUL_FLIPPED_FRACTION)
    return OutputChange(
        name=corruption.name,
        level=corruption.level,
        title=corruption.title,
        reaching_mv=reaching_mv,
        output_change=estimate_mean(after - before, patient_ids),
        absolute_change=estimate_mean(np.abs(after - before), patient_ids),
        mae_change=mae_change,
        flipped_fraction=flipped,
        turned_positive=turned_positive,
        turned_negative=turned_negative,
        harms=tuple(harms),
    )
