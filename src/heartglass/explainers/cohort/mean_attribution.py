"""Mean attribution over a cohort, by wave and lead and as beat-aligned maps per class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.errors import HeartglassError
from heartglass.explainers import cohort_inputs, default
from heartglass.explainers.aggregation import (
    MASKING_METHODS,
    average_beats,
    compute_sample_map,
    get_beat_indices,
    get_map_resolution,
    sum_by_lead_and_wave,
)
from heartglass.explainers.registry import (
    check_applicable,
    create_context,
    get_method_options,
    run_method,
)
from heartglass.explainers.result import Explanation
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.stats.intervals import compute_mean_errors
from heartglass.waves.median import estimate_isoelectric_line

if TYPE_CHECKING:
    import pandas as pd

BEFORE_R_S, AFTER_R_S = 0.3, 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassMap:
    """The mean attribution of one class of ECGs.

    `values`, their standard `errors` and the mean absolute values `sizes` have a row per lead and a
    column per wave. `beat` is the mean beat, with its R peak at 0.3 s; `map` has the same axes.
    """

    count: int
    values: pd.DataFrame
    errors: pd.DataFrame
    sizes: pd.DataFrame
    beat: Ecg = field(repr=False, metadata=NOT_SERIALIZED)
    map: np.ndarray = field(repr=False, metadata=NOT_SERIALIZED)


@dataclass(frozen=True, eq=False, kw_only=True)
class CohortExplanation(Result):
    """`classes` has the key "all", plus "with" and "without" the target if both occur.

    `classes_by` states whether labels or predictions define the classes. `skipped` has the indices
    of ECGs without beats. `checks` are the medians of the per-ECG checks.
    """

    method: str
    target: str
    unit: str | None
    by_lead: bool
    classes_by: str
    classes: dict[str, ClassMap]
    skipped: tuple[int, ...]
    checks: dict[str, float]
    provenance: Provenance
    limb_names: Mapping[str, str] = field(repr=False, metadata=NOT_SERIALIZED)
    model: Model = field(repr=False, metadata=NOT_SERIALIZED)


def explain_cohort(
    model: Model,
    ecgs: Iterable[Ecg],
    target: str,
    method: str = "occlusion",
    *,
    labels: Any = None,
    patients: Any = None,
    seed: int = 0,
    **options: Any,
) -> CohortExplanation:
    """Explain every ECG, and average cases and controls separately. `options` go to `method`.

    Standard errors count `patients`, which a `Cohort` supplies.
    """
    import pandas as pd

    if options.get("over") == "bands":
        raise HeartglassError('explain_cohort does not support over="bands". Use hg.explain_bands.')
    model.index(target)
    records = cohort_inputs.to_ecg_list(ecgs, 2)
    patient_ids = cohort_inputs.get_patient_ids(ecgs, patients, len(records))
    y_true = None
    if labels is not None:
        y_true = cohort_inputs.parse_labels(labels, target, len(records), binary=True)
    if method in MASKING_METHODS:
        options = {"over": default.OVER, **options}
    # Select the model's leads, so that records with different lead sets can be averaged.
    needs_limb_leads = options.get("over") == default.OVER or model.card.accepts_masks
    selected = (ecg.select(model.card.leads) for ecg in records)
    contexts = [
        create_context(model, ecg.completed() if needs_limb_leads else ecg, seed)
        for ecg in selected
    ]
    check_applicable(model, method)
    if "removal" in (get_method_options(method) or ()) and "removal" not in options:
        fallback = "isoelectric" if method in MASKING_METHODS else "zero"
        options["removal"] = default.choose_cohort_removal(contexts, target, fallback)
    tables, checks, skipped = {}, [], []
    members: dict[str, list[int]] = {"all": [], "with": [], "without": []}
    totals: dict[str, Any] = dict.fromkeys(members, 0)
    for index, context in enumerate(contexts):
        if len(context.beats) == 0:
            skipped.append(index)
            continue
        result = run_method(context, target, method, **options)
        if result.map is None or not get_map_resolution(result)[1]:
            raise HeartglassError(
                f"{method} with these options gives no value by wave. Use a gradient method, or "
                'shapley, lime or occlusion over "waves-by-lead".'
            )
        tables[index] = sum_by_lead_and_wave(result)
        checks.append(result.checks)
        is_case = (
            cohort_inputs.apply_threshold(model, np.array(result.score), target)
            if y_true is None
            else y_true[index]
        )
        aligned = _compute_beat_average(result)
        for name in ["all"] if is_case is None else ["all", "with" if is_case else "without"]:
            members[name].append(index)
            totals[name] = totals[name] + aligned
    if not tables:
        raise HeartglassError("no beat was found in any of these ECGs. Check their unit and rate.")
    has_both_classes = members["with"] and members["without"]
    classes = {
        name: _build_class_map(
            model.card.fs,
            model.card.leads if len(model.card.leads) == 1 else result.context.ecg.leads,
            [tables[index] for index in members[name]],
            totals[name],
            patient_ids[members[name]],
        )
        for name in (members if has_both_classes else ["all"])
    }
    return CohortExplanation(
        method=method,
        target=target,
        unit=result.unit,
        by_lead=get_map_resolution(result)[0],
        classes_by="the model's calls" if y_true is None else "the labels",
        classes=classes,
        skipped=tuple(skipped),
        checks=pd.DataFrame(checks).median().to_dict(),
        provenance=Provenance(
            cohort_inputs.hash_cohort(records, y_true),
            model.digest,
            seed,
            result.provenance.settings,
        ),
        limb_names=result.limb_names,
        model=model,
    )


def _compute_beat_average(result: Explanation) -> np.ndarray:
    """Return the mean beat and the mean map, (2, leads, samples), at the model's sampling rate."""
    context = result.context
    ecg, fs = context.ecg, context.model.card.fs
    times = np.arange(round((BEFORE_R_S + AFTER_R_S) * fs)) / fs - BEFORE_R_S
    samples = get_beat_indices(context, np.round(times * ecg.fs).astype(int))
    signal = interpolate_gaps(ecg.signal)
    detrended = signal - estimate_isoelectric_line(signal, ecg.fs, context.beats)
    return np.stack(
        [
            average_beats(detrended, samples),
            average_beats(compute_sample_map(result), samples) * ecg.fs / fs,
        ]
    )


def _build_class_map(
    fs: float,
    leads: Sequence[str],
    tables: list[pd.DataFrame],
    total: np.ndarray,
    patient_ids: np.ndarray,
) -> ClassMap:
    import pandas as pd

    stacked = pd.concat(tables).fillna(0)
    by_lead = stacked.groupby("lead", sort=False)
    row_patient_ids = np.repeat(patient_ids, [len(table) for table in tables])
    errors = by_lead.mean()
    for lead, rows in by_lead.indices.items():
        errors.loc[lead] = compute_mean_errors(stacked.to_numpy()[rows], row_patient_ids[rows])
    beat, attribution = total / len(tables)
    return ClassMap(
        count=len(tables),
        values=by_lead.mean(),
        errors=errors,
        sizes=stacked.abs().groupby("lead", sort=False).mean(),
        beat=Ecg(beat, fs, leads),
        map=attribution.astype(np.float32),
    )
