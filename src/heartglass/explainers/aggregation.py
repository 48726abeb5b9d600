"""Aggregation of attribution maps: sums over a partition, and averages over beats."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, remove_baseline
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.partition import (
    PARTITION_SCHEMES,
    WAVES,
    AggregationOptions,
    Partition,
    partition_ecg,
)
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.waves.median import MedianBeat, compute_median_beat

if TYPE_CHECKING:
    import pandas as pd

    from heartglass.explainers.result import Explanation

# Methods whose map repeats each part's value at every sample of the part.
MASKING_METHODS = ("shapley", "lime", "occlusion")


def build_aggregation_partition(
    context: ExplanationContext, by_lead: bool, **options: Unpack[AggregationOptions]
) -> Partition:
    for name in options:
        check_choice("an option for summing a map", name, AggregationOptions.__annotations__)
    if not by_lead and options.get("over") in ("leads", "waves-by-lead"):
        raise HeartglassError(
            "this map comes from a layer that has mixed the leads, so it cannot tell them apart. "
            'Use over="waves", or integrated-gradients for values by lead.'
        )
    return partition_ecg(context, **options)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's r, or NaN if either input is constant."""
    first, second = (np.ravel(x).astype(float) - np.mean(x, dtype=float) for x in (first, second))
    magnitude = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / magnitude) if magnitude > 0 else np.nan


def compute_amplitude_map(ecg: Ecg) -> np.ndarray:
    """Return the absolute signal without baseline wander: a model-independent reference map."""
    return np.abs(remove_baseline(interpolate_gaps(ecg.signal), ecg.fs, 1.0))


def compute_sample_map(result: Explanation, *, to_sum: bool = False) -> np.ndarray:
    """Return the result's map, with each part's value divided among its samples.

    Derived leads mix I and II, so with `to_sum` they are zero and sums by lead stay exact.
    """
    if result.map is None:
        raise HeartglassError(f"{result.method} gives no map. Read its values instead.")
    if (partition := result.partition) is None or not result.is_piecewise_constant:
        return result.map
    lead_mask = np.ones(result.map.shape, np.float32)
    if to_sum:
        lead_mask[np.setdiff1d(np.arange(len(lead_mask)), partition.sources)] = 0
    return lead_mask * partition.expand_values(
        result.values[list(partition.names)].to_numpy() / partition.sum_map(lead_mask)
    )


def get_map_resolution(result: Explanation) -> tuple[bool, bool]:
    """Return whether the result's map resolves (leads, waves)."""
    if result.partition is None or not result.is_piecewise_constant:
        return result.by_lead, True
    over = result.partition.over
    return PARTITION_SCHEMES[over][1], over not in ("leads", "beats")


def sum_by_lead_and_wave(result: Explanation) -> pd.DataFrame:
    """Return a row per lead (or one for all leads) and a column per wave; absent waves are 0."""
    import pandas as pd

    attribution, source = compute_sample_map(result, to_sum=True), result.partition
    assert source is not None  # Every result with a map has a partition.
    over = "waves-by-lead" if get_map_resolution(result)[0] else "waves"
    partition = build_aggregation_partition(
        result.context,
        result.by_lead,
        over=source.over if source.over in ("clinical", "clinical-waves") else over,
        derive_limbs=source.derive_limbs,
        join_limbs=source.join_limbs,
    )
    table: dict[str, dict[str, float]] = {}
    for wave, lead, value in zip(
        partition.part_segments,
        partition.part_groups,
        partition.sum_map(attribution).tolist(),
        strict=True,
    ):
        table.setdefault(lead or "all leads", dict.fromkeys(WAVES, 0.0))[wave] = value
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("lead")


def sum_over_parts(result: Explanation, over: str, **options: Any) -> pd.Series:
    import pandas as pd

    partition = build_aggregation_partition(result.context, result.by_lead, over=over, **options)
    return pd.Series(
        partition.sum_map(compute_sample_map(result, to_sum=True)),
        partition.names,
        name=result.target,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldedMap(Result):
    """`map` (leads, samples) is the mean over the typical beats, on the axes of `median.ecg`.

    `coverage` is the fraction of the total absolute attribution that lies in those beats. If it is
    low, the attribution is elsewhere, such as in an ectopic beat, and `map` omits it.
    """

    method: str
    target: str
    beats: int
    coverage: float
    by_lead: bool
    signal_share: float
    provenance: Provenance
    map: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)
    median: MedianBeat = field(repr=False, metadata=NOT_SERIALIZED)


def get_beat_indices(context: ExplanationContext, offsets: np.ndarray) -> np.ndarray:
    """Return the sample index (beats, offsets) at each offset from each typical R peak.

    Indices outside the ECG are -1.
    """
    beats, ecg = context.beats, context.ecg
    samples = np.round(beats.r_peak[beats.typical] * ecg.fs).astype(int)[:, None] + offsets
    return np.where((samples >= 0) & (samples < ecg.samples), samples, -1)


def average_beats(values: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Average `values` (leads, samples) over beats, ignoring indices of -1: (leads, offsets)."""
    is_valid = samples >= 0
    mean: np.ndarray = (values[:, samples] * is_valid).sum(axis=1) / np.maximum(
        is_valid.sum(axis=0), 1
    )
    return mean


def fold_attribution(result: Explanation, attribution: np.ndarray | None = None) -> FoldedMap:
    """Average `attribution` over the beats. The default is `compute_sample_map(result)`."""
    attribution, context = (
        compute_sample_map(result) if attribution is None else attribution,
        result.context,
    )
    if len(context.beats) == 0:
        raise HeartglassError(
            "no beat was found in this ECG, so the map cannot be averaged by beat."
        )
    median = compute_median_beat(context.display_ecg, context.beats)
    offsets = np.arange(median.ecg.samples) - round(median.r_peak * median.ecg.fs)
    samples = get_beat_indices(context, offsets)
    magnitude = np.abs(attribution).sum(axis=0)
    mean = average_beats(attribution, samples)
    if context.valid is not None:
        valid_share = average_beats(context.valid, samples)
        mean = average_beats(attribution * context.valid, samples) / np.maximum(valid_share, 1e-9)
    return FoldedMap(
        method=result.method,
        target=result.target,
        beats=len(samples),
        coverage=float(
            magnitude[np.unique(samples[samples >= 0])].sum() / (magnitude.sum() or np.nan)
        ),
        by_lead=result.by_lead,
        signal_share=result.signal_share,
        provenance=result.provenance,
        map=mean.astype(np.float32),
        median=median,
    )
