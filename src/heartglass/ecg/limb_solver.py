"""Leads I and II from whichever limb leads are valid at each sample."""

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB, LIMB_FROM_I_II


def solve_leads_i_and_ii(ecg: Ecg) -> np.ndarray:
    """(2, samples): as recorded, else from any two limb leads that are valid at that sample."""
    absent = np.full(ecg.samples, np.nan, np.float32)
    limb = np.stack([ecg.lead(lead) if lead in ecg.leads else absent for lead in LIMB])
    solved = limb[:2].copy()
    patterns = np.packbits(~np.isnan(limb), axis=0)[0]
    for pattern in np.unique(patterns):
        rows, columns = np.flatnonzero(np.unpackbits(pattern)), patterns == pattern
        if len(rows) >= 2 and rows[1] > 1:
            solved[:, columns] = np.linalg.pinv(LIMB_FROM_I_II[rows]) @ limb[rows][:, columns]
    # Each group of a printed layout has its own offset, which would be a step at the joint.
    for row, recorded in zip(solved, limb[:2], strict=True):
        is_derived = np.isnan(recorded) & ~np.isnan(row)
        if is_derived.any() and not np.isnan(recorded).all():
            row[is_derived] += np.nanmedian(recorded) - np.median(row[is_derived])
    return solved
