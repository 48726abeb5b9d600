"""Recording faults: limb electrode misplacement, lead dropout and gain error."""

from functools import lru_cache

import numpy as np

from heartglass.conditioning.placements import PLACEMENTS as PLACEMENTS
from heartglass.conditioning.placements import get_potentials
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.ecg.leads import (
    CHEST,
    LIMB,
    LIMB_FROM_I_II,
    build_derivation_matrix,
    select_independent_leads,
)
from heartglass.errors import check_choice


@lru_cache(maxsize=64)
def _build_mixing_matrix(placement: str, leads: tuple[str, ...]) -> np.ndarray:
    potentials = get_potentials(placement)
    true_pair = build_derivation_matrix(leads, ["I", "II"])
    limb_leads = LIMB_FROM_I_II @ (potentials[1:] - potentials[0]) @ true_pair
    # Chest leads are measured against Wilson's terminal, the mean of the three electrodes.
    terminal_shift = (potentials.mean(axis=0) - 1 / 3) @ true_pair
    matrix = np.eye(len(leads), dtype=np.float32)
    for row, lead in enumerate(leads):
        if lead in LIMB:
            matrix[row] = limb_leads[LIMB.index(lead)]
        elif lead in CHEST:
            matrix[row] -= terminal_shift
    return matrix


def misplace_electrodes(ecg: Ecg, placement: str) -> Ecg:
    """Simulate the recording under one of `PLACEMENTS`. Requires two limb leads."""
    check_choice("placement", placement, PLACEMENTS)
    if placement == "correct":
        return ecg
    return ecg.with_signal(
        _build_mixing_matrix(placement, ecg.leads) @ interpolate_gaps(ecg.signal)
    )


@lru_cache(maxsize=64)
def get_independent_lead_basis(leads: tuple[str, ...]) -> tuple[list[int], np.ndarray]:
    """The row indices of the independent leads, and the matrix that derives `leads` from them."""
    independent_leads = select_independent_leads(leads)
    return [leads.index(lead) for lead in independent_leads], build_derivation_matrix(
        independent_leads, leads
    )


def drop_lead(ecg: Ecg, lead: str) -> Ecg:
    """Set one independent lead to zero, and update the derived limb leads."""
    independent_leads = select_independent_leads(ecg.leads)
    check_choice("lead", lead, independent_leads)
    signal, coefficients = (
        interpolate_gaps(ecg.signal),
        get_independent_lead_basis(ecg.leads)[1][:, independent_leads.index(lead)],
    )
    return ecg.with_signal(signal - np.outer(coefficients, signal[ecg.leads.index(lead)]))


def apply_gain(ecg: Ecg, gain: float) -> Ecg:
    return ecg.with_signal(ecg.signal * np.float32(gain))
