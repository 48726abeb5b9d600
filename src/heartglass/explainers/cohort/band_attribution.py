"""Frequency band attribution over a cohort, with the mean spectrum of each class."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.explainers import cohort_inputs
from heartglass.explainers.default import choose_band_removal
from heartglass.explainers.masking import bands, spectra
from heartglass.explainers.registry import create_context, run_method
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.stats.intervals import compute_mean_errors

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class BandCohort(Result):
    """`values` has a row per ECG and a column per band; `summary` has a row per band.

    `spectra` has the key "all", plus "with" and "without" the target if both occur. `classes` has
    each ECG's class, and `classes_by` states whether labels or predictions define it. `checks` are
    the medians of the per-ECG checks.
    """

    method: str
    target: str
    edges: np.ndarray
    values: pd.DataFrame
    summary: pd.DataFrame
    classes: np.ndarray
    classes_by: str
    spectra: dict[str, spectra.Spectrum]
    checks: dict[str, float]
    provenance: Provenance
    model: Model = field(repr=False, metadata=NOT_SERIALIZED)


def explain_bands(
    model: Model,
    ecgs: Iterable[Ecg],
    target: str,
    method: str = "shapley",
    *,
    labels: Any = None,
    patients: Any = None,
    seed: int = 0,
    **options: Any,
) -> BandCohort:
    """Explain every ECG over the same bands. `options` are those of `explain(over="bands")`.

    `background` defaults to `ecgs`. Standard errors count `patients`, which a `Cohort` supplies.
    """
    import pandas as pd

    bands.check_band_options(method, options)
    model.index(target)
    source, ecgs = ecgs, cohort_inputs.to_ecg_list(ecgs, 2)
    patient_ids = cohort_inputs.get_patient_ids(source, patients, len(ecgs))
    y_true = (
        None
        if labels is None
        else cohort_inputs.parse_labels(labels, target, len(ecgs), binary=True)
    )
    leads, requested_background = model.card.leads, options.get("background")
    background = (
        ecgs if requested_background is None else cohort_inputs.to_ecg_list(requested_background, 1)
    )
    if options.get("edges") is None:
        count = options.pop("bands", bands.DEFAULT_BAND_COUNT)
        edges = spectra.compute_equal_area_edges(
            spectra.compute_mean_spectrum(background, leads), count
        )
    else:
        edges = options["edges"]
    edges = spectra.extend_edges(edges, max(ecg.fs for ecg in ecgs) / 2)
    options |= {"over": "bands", "edges": edges, "background": background}
    rows, scores, checks = [], [], []
    contexts = [create_context(model, ecg, seed) for ecg in ecgs]
    if "removal" not in options:
        options["removal"] = choose_band_removal(contexts, target)
    for context in contexts:
        result = run_method(context, target, method, **options)
        rows.append(result.values)
        scores.append(result.score)
        checks.append(result.checks)
    values = pd.DataFrame(rows).reset_index(drop=True)

    is_case = (
        cohort_inputs.apply_threshold(model, np.array(scores), target) if y_true is None else y_true
    )
    classes = np.full(len(ecgs), "all")
    if is_case is not None and is_case.min() != is_case.max():
        classes = np.where(is_case, "with", "without")
    members = {name: [ecgs[k] for k in np.flatnonzero(classes == name)] for name in set(classes)}
    summary = {
        "mean": values.mean(),
        "error": pd.Series(compute_mean_errors(values.to_numpy(), patient_ids), values.columns),
        "mean_size": values.abs().mean(),
        "share_positive": (values > 0).mean(),
        "lower_quartile": values.quantile(0.25),
        "median": values.median(),
        "upper_quartile": values.quantile(0.75),
    }
    return BandCohort(
        method=method,
        target=target,
        edges=edges,
        values=values,
        summary=pd.DataFrame(summary).rename_axis("band"),
        classes=classes,
        classes_by="the model's calls" if y_true is None else "the labels",
        spectra={
            str(name): spectra.compute_mean_spectrum(group, leads)
            for name, group in sorted((members | {"all": ecgs}).items())
        },
        checks=pd.DataFrame(checks).median().to_dict(),
        provenance=Provenance(
            cohort_inputs.hash_cohort(ecgs, y_true), model.digest, seed, result.provenance.settings
        ),
        model=model,
    )
