"""Shortcut detection: a model or a label that depends on mains hum, which is not cardiac."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from heartglass.stats.diagnostic import compute_auroc_interval
from heartglass.stats.roc import compute_auroc
from heartglass.validation.ecg_features import HUM_COLUMN
from heartglass.validation.robustness.corruptions import NoiseType
from heartglass.validation.robustness.evaluation import CorruptionResult, RobustnessResult
from heartglass.validation.study import AuditStudy

_MIN_RATE_LOSS = 0.2
_MIN_HUM_AUROC, _MIN_HUM_DIFFERENCE_UV = 0.6, 5
_POOR_AUROC = 0.7


class HumFinding(NamedTuple):
    text: str
    is_shortcut: bool = True


def detect_shortcuts(study: AuditStudy, robustness: RobustnessResult) -> Iterator[HumFinding]:
    hum = study.features[HUM_COLUMN].dropna()
    is_measured = study.features[HUM_COLUMN].notna().to_numpy()
    hum_auroc = compute_auroc_interval(
        study.y_true[is_measured], hum.to_numpy(), study.patient_ids[is_measured]
    )
    hum_predicts_target = hum_auroc.low > _MIN_HUM_AUROC or hum_auroc.high < 1 - _MIN_HUM_AUROC
    hum_predicts_target = (
        hum_predicts_target
        and np.ptp(hum.groupby(study.y_true[is_measured]).mean()) >= _MIN_HUM_DIFFERENCE_UV
    )

    hum_rows = [row for row in robustness.noise if row.noise_type is NoiseType.MAINS_HUM]
    if biased_rows := [row for row in hum_rows if _has_one_sided_flips(row)]:
        row = min(biased_rows, key=lambda row: row.reaching_mv)
        flip_count, direction = max(
            (row.turned_positive, "positive"), (row.turned_negative, "negative")
        )
        text = f"{row.title} alone turns {flip_count} calls {direction}. "
        # Control: a model trained without noise is equally sensitive to EMG of the same amplitude.
        emg = [x for x in robustness.noise if x.noise_type is NoiseType.EMG]
        matched_emg = min(emg, key=lambda x: abs(x.reaching_mv - row.reaching_mv), default=row)
        is_hum_specific = getattr(matched_emg, f"turned_{direction}") < flip_count / 3
        if (
            hum_predicts_target
            or is_hum_specific
            or compute_auroc(study.y_true, study.risks) < _POOR_AUROC
        ):
            yield HumFinding(text + "The model may be reading hum in place of the heart.")
        else:
            yield HumFinding(
                text + "So does EMG, which suggests frailty more than a shortcut.",
                is_shortcut=False,
            )
    if hum_predicts_target:
        text = "Mains hum by itself tells this cohort's cases from its controls, with AUROC"
        yield HumFinding(
            f"{text} {hum_auroc:.2f}, so a good score here need not come from the heart."
        )


def _has_one_sided_flips(row: CorruptionResult) -> bool:
    """Whether many predictions flip, at least 90% of them in one direction."""
    loss = -min(row.specificity_change.high, row.sensitivity_change.high)
    return (
        loss > _MIN_RATE_LOSS and min(row.turned_positive, row.turned_negative) <= row.flipped / 10
    )
