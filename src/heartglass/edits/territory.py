"""Restriction of an edit to a set of leads, subject to the limb lead relations."""

from collections.abc import Sequence

import numpy as np

from heartglass.ecg.leads import (
    LIMB,
    LIMB_FROM_I_II,
    TERRITORIES,
    VECTOR_FROM_I_II,
    build_derivation_matrix,
    has_frontal_plane,
    normalize_lead_name,
)
from heartglass.edits.trace import InfeasibleEditError, Trace
from heartglass.errors import check_choice

Territory = str | Sequence[str] | None
_LIMB_FROM_VECTOR = LIMB_FROM_I_II @ np.linalg.inv(VECTOR_FROM_I_II)


def resolve_territory(trace: Trace, territory: Territory) -> list[str]:
    """Resolve a territory name, a lead name or a list of leads to recorded leads."""
    if territory is None:
        return list(trace.recorded_leads)
    if isinstance(territory, str) and territory.lower() in TERRITORIES:
        if leads := [
            lead for lead in TERRITORIES[territory.lower()] if lead in trace.recorded_leads
        ]:
            return leads
        raise InfeasibleEditError(
            f"`leads` is {territory!r}, but the ECG has no {territory} leads."
        )
    leads = [
        normalize_lead_name(name)
        for name in ([territory] if isinstance(territory, str) else territory)
    ]
    for lead in leads or [""]:
        check_choice(
            "leads",
            lead,
            [*TERRITORIES, *trace.recorded_leads]
            if isinstance(territory, str)
            else trace.recorded_leads,
        )
    return leads


def select_measured_leads(trace: Trace, territory: Territory) -> list[str]:
    """The leads of `territory` with a median beat. aVR is omitted unless it is the only one."""
    leads = [x for x in resolve_territory(trace, territory) if x in trace.measurements.leads]
    if not leads:
        raise InfeasibleEditError(f"`leads` is {territory!r}, but no such lead has a valid beat.")
    return [lead for lead in leads if lead != "aVR"] or leads


def get_limb_projection(trace: Trace) -> tuple[list[int], np.ndarray]:
    """The independent limb leads' rows, and the matrix from the frontal vector to those leads."""
    rows = [row for row, lead in enumerate(trace.independent_ecg.leads) if lead in LIMB]
    return rows, _LIMB_FROM_VECTOR[[LIMB.index(trace.independent_ecg.leads[row]) for row in rows]]


def build_projection_matrix(trace: Trace, leads: Sequence[str]) -> np.ndarray:
    """The least-squares map from changes in `leads` to changes in the independent leads.

    The pseudoinverse is truncated, so limb leads with similar axes, such as the inferior ones,
    change along their common direction only. The other limb leads show the reciprocal change.
    """
    matrix = np.equal.outer(trace.independent_ecg.leads, leads).astype(np.float32)
    limb = [column for column, lead in enumerate(leads) if lead in LIMB]
    if limb and has_frontal_plane(trace.independent_ecg.leads):
        rows, from_vector = get_limb_projection(trace)
        lead_axes = _LIMB_FROM_VECTOR[[LIMB.index(leads[column]) for column in limb]]
        matrix[np.ix_(rows, limb)] = from_vector @ np.linalg.pinv(lead_axes, rtol=0.5)
    return matrix


def restrict_to_territory(trace: Trace, change: np.ndarray, territory: Territory) -> np.ndarray:
    """Project `change`, given in the independent leads, onto `territory`."""
    if territory is None:
        return change
    leads = resolve_territory(trace, territory)
    return (
        build_projection_matrix(trace, leads)
        @ build_derivation_matrix(trace.independent_ecg.leads, leads)
        @ change
    )
