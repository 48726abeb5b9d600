"""`what_if`: the model's outputs before and after clinical edits."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from heartglass.clinical.measurements import Measurements, measure
from heartglass.ecg import Ecg
from heartglass.edits.editing import edit_trace
from heartglass.edits.territory import Territory
from heartglass.explainers.registry import create_context
from heartglass.models.covariates import read_covariates
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.waves.beats import Beats

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class WhatIf(Result):
    """`ecg` is the edited ECG. `achieved` is measured on it, and `recorded` on the original.

    `flipped` lists the validated labels whose thresholded prediction changed. `tabular` has the
    model's tabular inputs before and after, if it has any.
    """

    changes: dict[str, Any]
    before: pd.Series = field(repr=False)
    after: pd.Series = field(repr=False)
    flipped: tuple[str, ...]
    recorded: Measurements = field(repr=False)
    achieved: Measurements
    provenance: Provenance = field(repr=False)
    ecg: Ecg = field(metadata=NOT_SERIALIZED)
    unvalidated: tuple[str, ...] = field(repr=False, metadata=NOT_SERIALIZED)
    tabular: dict[str, tuple[float, float]] = field(default_factory=dict, repr=False)


def what_if(
    model: Model,
    ecg: Ecg,
    *,
    leads: Territory = None,
    sham: bool = False,
    seed: int = 0,
    beats: Beats | None = None,
    **changes: Any,
) -> WhatIf:
    """Apply `edit` to the ECG, for example with `pr=160`, and predict before and after.

    `age` and `sex` change the patient instead. Measured tabular inputs are measured again.
    """
    context = create_context(model, ecg, seed)
    recorded = measure(ecg, beats=beats)
    demographics = {name: changes[name] for name in ("age", "sex") if name in changes}
    edits = {name: value for name, value in changes.items() if name not in demographics}
    edited, edited_beats = replace(ecg, **demographics), beats
    if edits or not demographics:
        trace = edit_trace(edited, leads=leads, sham=sham, seed=seed, beats=recorded.beats, **edits)
        # Delineating the copy again would discard the caller's boundaries.
        edited, edited_beats = trace.ecg, None if beats is None else trace.beats
    outputs = model.predict([ecg, edited], check_input=False)
    before, after = outputs.iloc[0].rename("before"), outputs.iloc[1].rename("after")
    flipped = tuple(
        label
        for label in model.labels
        if label not in model.card.unvalidated
        and (threshold := model.threshold(label)) is not None
        and (before[label] >= threshold) != (after[label] >= threshold)
    )
    provenance = context.build_provenance(leads=leads, sham=sham, **changes)
    achieved, unvalidated = measure(edited, beats=edited_beats), model.card.unvalidated
    inputs = (read_covariates(model.card, item).tolist() for item in (ecg, edited))
    tabular = {c.name: (old, new) for c, old, new in zip(model.card.tabular, *inputs, strict=True)}
    return WhatIf(
        changes,
        before,
        after,
        flipped,
        recorded,
        achieved,
        provenance,
        edited,
        unvalidated,
        tabular,
    )
