"""Input for a model that accepts masks: invalid samples and absent leads become zeros."""

from dataclasses import replace

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.filters import smooth_triangular
from heartglass.ecg.leads import (
    CHEST,
    INDEPENDENT,
    LIMB,
    STANDARD,
    build_derivation_matrix,
    resolve_any_lead,
)
from heartglass.ecg.limb_solver import solve_leads_i_and_ii

BASELINE_S = 1.0


def find_sole_lead(ecg: Ecg) -> str | None:
    """The lead that the model reads as lead I, if `ecg` has at most one standard lead."""
    return resolve_any_lead(ecg.leads) if len(set(ecg.leads) & set(STANDARD)) < 2 else None


def arrange_independent_leads(ecg: Ecg) -> np.ndarray:
    """(8, samples) in the order of `INDEPENDENT`, with NaN for each masked sample."""
    signal = np.full((len(INDEPENDENT), ecg.samples), np.nan, np.float32)
    if sole_lead := find_sole_lead(ecg):
        signal[0] = ecg.lead(sole_lead)
    else:
        signal[:2] = solve_leads_i_and_ii(ecg)
        for lead in set(ecg.leads) & set(CHEST):
            signal[INDEPENDENT.index(lead)] = ecg.lead(lead)
    return signal


def fill_masked_samples(ecg: Ecg) -> Ecg:
    """Return the twelve standard leads with no NaN; a complete ECG is returned unchanged.

    The baseline of a lead with gaps is estimated from its valid samples and subtracted, so that
    the zeros add no step. A recording with at most one standard lead goes into lead I.
    """
    lead_set = set(ecg.leads)
    has_all_leads = lead_set >= set(CHEST) and len(lead_set & set(LIMB)) >= 2
    if has_all_leads and not ecg.has_gaps:
        return ecg
    signal = arrange_independent_leads(ecg)
    is_valid = ~np.isnan(signal)
    signal = np.nan_to_num(signal)
    rows = is_valid.any(axis=1) & ~is_valid.all(axis=1)
    weights = smooth_triangular(is_valid[rows].astype(np.float32), ecg.fs, BASELINE_S)
    baseline = smooth_triangular(signal[rows], ecg.fs, BASELINE_S) / np.maximum(weights, 1e-3)
    signal[rows] = (signal[rows] - baseline) * is_valid[rows]
    twelve_leads = build_derivation_matrix(INDEPENDENT, STANDARD) @ signal
    return replace(ecg, signal=twelve_leads, leads=STANDARD)
