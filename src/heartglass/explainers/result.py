"""`Explanation`, and its construction from an attribution map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.explainers import aggregation
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.partition import AggregationOptions, Partition
from heartglass.explainers.tabular_parts import add_tabular_parts
from heartglass.results import NOT_SERIALIZED, Provenance, Result

if TYPE_CHECKING:
    import pandas as pd

_TOTAL_ERROR_NOTE_THRESHOLD = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Explanation(Result):
    """The attribution of the score of `target`. Positive values support the target.

    `values` and `errors` are indexed by part or feature, in logits for a classifier. `map` is
    (leads, samples) on the ECG's axes. `checks` holds the method's diagnostics, such as a
    completeness error or a surrogate's R². `unit` is set if the values are not in the score's unit.
    If `by_lead` is false, the map resolves time only. `notes` are caveats for the reader.
    """

    method: str
    target: str
    score: float
    output: float
    values: pd.Series
    errors: pd.Series
    checks: Mapping[str, float]
    provenance: Provenance
    map: np.ndarray | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)
    context: ExplanationContext = field(repr=False, metadata=NOT_SERIALIZED)
    unit: str | None = None
    by_lead: bool = True
    notes: tuple[str, ...] = ()
    # The fraction of the attribution that is on the signal, not on tabular inputs. It scales the
    # shading. Tabular parts follow the partition's in `values`.
    signal_share: float = 1.0
    # The partition that indexes `values`; None if they are indexed by feature, band or record.
    partition: Partition | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)
    # True if `map` repeats each part's value at every sample; otherwise `map` sums to `values`.
    is_piecewise_constant: bool = field(default=False, repr=False, metadata=NOT_SERIALIZED)
    # The name of the baseline signal in `REMOVALS`, and the score with every part removed.
    removal: str | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)
    baseline_score: float | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)

    @property
    def limb_names(self) -> Mapping[str, str]:
        return self.partition.limb_names if self.partition else {}

    @property
    def signal_values(self) -> pd.Series:
        """`values` without the tabular parts."""
        return self.values.iloc[: len(self.partition)] if self.partition else self.values

    def summed(self, over: str = "waves", **options: Any) -> pd.Series:
        """Sum `map` over another partition, such as "waves-by-lead", preserving its total."""
        return aggregation.sum_over_parts(self, over, **options)

    def folded(self) -> aggregation.FoldedMap:
        """Average `map` over the beats, aligned with the ECG's median beat."""
        return aggregation.fold_attribution(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class AttributionMap:
    """A method's map before aggregation. `draws` are independent estimates of a random map."""

    map: np.ndarray
    checks: Mapping[str, float]
    settings: Mapping[str, Any]
    draws: Sequence[np.ndarray] = ()
    unit: str | None = None
    by_lead: bool = True
    notes: tuple[str, ...] = ()
    removal: str | None = None
    # Relative error of the map's sum, for methods with a completeness or conservation property.
    total_error: float = 0.0


def build_explanation(
    context: ExplanationContext,
    target: str,
    method: str,
    attribution: AttributionMap,
    **options: Unpack[AggregationOptions],
) -> Explanation:
    """Build an `Explanation` whose `values` are the map summed over a partition."""
    import pandas as pd

    if not np.isfinite(attribution.map).all():
        raise HeartglassError(
            f"{method} produced a non-finite gradient, as from sqrt(0) in the network. "
            "Use a gradient-free method, such as shapley or occlusion."
        )
    if context.valid is not None and attribution.by_lead:
        attribution = replace(attribution, map=attribution.map * context.valid)
    notes = attribution.notes
    if not attribution.map.any():
        notes += ("The map is empty: this method finds nothing here that supports the target.",)
    if "over" not in options and len(context.beats) == 0:
        options = {**options, "over": "leads" if attribution.by_lead else "windows"}
        notes += (f"No beat was found, so the values are summed over {options['over']}.",)
    if attribution.total_error > _TOTAL_ERROR_NOTE_THRESHOLD:
        notes += (
            f"The map misses its own total by {attribution.total_error:.0%}: read it with care.",
        )
    partition = aggregation.build_aggregation_partition(context, attribution.by_lead, **options)
    errors = np.zeros(len(partition))
    if len(attribution.draws) > 1:
        totals = [partition.sum_map(draw) for draw in attribution.draws]
        errors = np.std(totals, axis=0, ddof=1) / np.sqrt(len(totals))
    # Near 1, the map's time profile carries little information beyond the signal amplitude.
    amplitude_correlation = aggregation.compute_correlation(
        np.abs(attribution.map).sum(axis=0),
        aggregation.compute_amplitude_map(context.ecg).sum(axis=0),
    )
    score = context.scores[context.model.index(target)]
    explanation = Explanation(
        method=method,
        target=target,
        score=float(score),
        output=float(context.model.to_outputs(score)),
        values=pd.Series(partition.sum_map(attribution.map), partition.names, name=target),
        errors=pd.Series(errors, partition.names, name=target),
        checks={**attribution.checks, "amplitude_correlation": amplitude_correlation},
        provenance=context.build_provenance(**{"over": "waves", **options, **attribution.settings}),
        map=attribution.map.astype(np.float32),
        context=context,
        unit=attribution.unit,
        by_lead=attribution.by_lead,
        notes=notes,
        partition=partition,
        removal=attribution.removal,
    )
    return add_tabular_parts(explanation)


def compute_relative_error(actual: float, expected: float) -> float:
    """Return |actual - expected| / |expected|, with the denominator floored at 1e-6."""
    return float(abs(actual - expected) / max(abs(expected), 1e-6))
