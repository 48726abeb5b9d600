"""The `Scorecard` result and the pass criteria."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtrit

from heartglass.grading.candidates import CONTROLS
from heartglass.grading.faithfulness import (
    FRACTIONS,
    REPLACEMENTS,
    compute_areas,
    compute_faithfulness,
)
from heartglass.grading.stability import PERTURBATIONS
from heartglass.results import Provenance, Result
from heartglass.stats.intervals import Interval

if TYPE_CHECKING:
    import pandas as pd

# One-sided significance level. A method must beat both controls, so this bounds the false pass
# rate.
ALPHA = 0.025
MAX_RANDOMISED_CORRELATION = 0.7


@dataclass
class MetricSamples:
    """The per-ECG metric values of one method. `correlations` is keyed by stability check."""

    curves: list[np.ndarray] = field(default_factory=list)
    cpu_seconds: float = 0.0
    jaccard: list[float] = field(default_factory=list)
    share: list[float] = field(default_factory=list)
    correlations: dict[str, list[float]] = field(default_factory=dict)
    lead_shares: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True)
class Grade:
    """One method's metrics, each a mean over ECGs with its 95% interval.

    `deletion` and `insertion` are gains over a random order, by replacement. `p_values` are of
    `faithfulness` against each control's. `randomised` is the map's correlation with that of a
    network with random weights. `by_ecg` keeps each ECG's faithfulness.
    """

    passed: bool
    verdict: str
    faithfulness: Interval
    p_values: dict[str, float]
    deletion: dict[str, Interval]
    insertion: dict[str, Interval]
    jaccard: Interval
    share: Interval
    stability: dict[str, float]
    randomised: float
    cpu_seconds: float
    curves: dict[str, dict[str, np.ndarray]]
    by_ecg: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Scorecard(Result):
    """`methods` is sorted by faithfulness, and includes the controls.

    `recommended` is the most faithful method that passed, if any did. `refused` has the reason of
    each method that could not be graded. `reference` says what Jaccard and share are measured
    against, and `agreement` is the mean correlation between the methods' maps.
    `attention_scores` has each method's mean share of absolute attribution by lead. `auroc` has, by
    method and replacement, the AUROC after each of `fractions` is deleted, if it was requested.
    """

    model: str
    target: str
    unit: str
    records: tuple[str, ...]
    reference: str | None
    recommended: str | None
    recommendation: str
    methods: dict[str, Grade]
    refused: dict[str, str]
    agreement: pd.DataFrame
    attention_scores: pd.DataFrame
    auroc: dict[str, dict[str, list[float]]]
    fractions: tuple[float, ...] = tuple(FRACTIONS.tolist())
    notes: tuple[str, ...]
    provenance: Provenance

    def to_frame(self) -> pd.DataFrame:
        """Return one row per method, with the main metrics."""
        import pandas as pd

        rows = {
            name: {
                "passed": grade.passed,
                "faithfulness": grade.faithfulness.value,
                "jaccard": grade.jaccard.value,
                "share": grade.share.value,
                **grade.stability,
                "randomised": grade.randomised,
                "cpu_seconds": grade.cpu_seconds,
            }
            for name, grade in self.methods.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def compute_mean_interval(values: Sequence[float] | np.ndarray) -> Interval:
    """Return the mean and its 95% interval, by Student's t because samples can be small."""
    if len(values) < 2:
        return Interval(*map(float, values))
    centre, standard_error = np.mean(values), np.std(values, ddof=1) / np.sqrt(len(values))
    half_width = stdtrit(len(values) - 1, 0.975) * standard_error
    return Interval(float(centre), float(centre - half_width), float(centre + half_width))


def compute_wilcoxon_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Return the one-sided Wilcoxon signed-rank p-value for `first` > `second`."""
    from scipy.stats import wilcoxon

    gains = (first - second)[first != second]
    return float(wilcoxon(gains, alternative="greater").pvalue) if len(gains) else 1.0


def grade_methods(samples: Mapping[str, MetricSamples]) -> dict[str, Grade]:
    controls = {name: np.array(samples[name].curves) for name in CONTROLS}
    grades = {
        name: _grade_method(name, method_samples, controls)
        for name, method_samples in samples.items()
    }
    return dict(sorted(grades.items(), key=lambda item: -item[1].faithfulness.value))


def _grade_method(name: str, samples: MetricSamples, controls: Mapping[str, np.ndarray]) -> Grade:
    method_curves = np.array(samples.curves)
    by_ecg, gains = (
        compute_faithfulness(method_curves),
        compute_areas(method_curves - controls["random"]),
    )
    p_values = {
        key: compute_wilcoxon_p_value(by_ecg, compute_faithfulness(x))
        for key, x in controls.items()
    }
    correlations = {
        key: compute_mean_interval(samples.correlations.get(key, [])).value
        for key in (*PERTURBATIONS, "randomised")
    }
    failures = []
    if unbeaten := [key for key, p in p_values.items() if p > ALPHA]:
        failures.append(f"does not beat {' or '.join(unbeaten)}")
    if correlations["randomised"] > MAX_RANDOMISED_CORRELATION:
        failures.append("hardly changes with random weights")
    return Grade(
        passed=not failures,
        verdict="control" if name in CONTROLS else "; ".join(failures) or "passes",
        faithfulness=compute_mean_interval(by_ecg),
        p_values=p_values,
        deletion={
            key: compute_mean_interval(-gains[:, k, 0]) for k, key in enumerate(REPLACEMENTS)
        },
        insertion={
            key: compute_mean_interval(gains[:, k, 1]) for k, key in enumerate(REPLACEMENTS)
        },
        jaccard=compute_mean_interval(samples.jaccard),
        share=compute_mean_interval(samples.share),
        stability={key: correlations[key] for key in PERTURBATIONS},
        randomised=correlations["randomised"],
        cpu_seconds=samples.cpu_seconds,
        curves={
            key: {"deletion": deletion, "insertion": insertion}
            for key, (deletion, insertion) in zip(REPLACEMENTS, method_curves.mean(0), strict=True)
        },
        by_ecg=by_ecg,
    )


def recommend_method(grades: Mapping[str, Grade]) -> tuple[str | None, str]:
    passed = [name for name, grade in grades.items() if grade.passed]
    if not passed:
        return None, (
            "No method passed, so believe none of these maps for this label. Grade more ECGs, or "
            "use the contextual method if the label rests on timing."
        )
    best, *others = passed
    total = len(grades) - len(CONTROLS)
    text = f"Use {best}, the most faithful method that passes ({len(passed)} of {total} do)."
    if tied := [
        x for x in others if compute_wilcoxon_p_value(grades[best].by_ecg, grades[x].by_ecg) > ALPHA
    ]:
        text += f" These ECGs do not show it to be better than {', '.join(tied)}."
    return best, text
