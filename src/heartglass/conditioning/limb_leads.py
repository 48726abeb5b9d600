"""The validity of the limb leads, of which only two are independent."""

import itertools

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import LIMB, LIMB_FROM_I_II, build_derivation_matrix

_MAX_RESIDUAL_MV = 0.02


def _is_derived(ecg: Ecg, lead: str, columns: np.ndarray | slice) -> bool:
    """Whether `lead` equals its combination of I and II, up to an offset, in `columns`."""
    i, ii, recorded = (ecg.signal[ecg.leads.index(name), columns] for name in ("I", "II", lead))
    weight_i, weight_ii = LIMB_FROM_I_II[LIMB.index(lead)]
    residual = recorded - weight_i * i - weight_ii * ii
    residual = residual[np.isfinite(residual)]
    return len(residual) > 0 and bool(residual.std() < _MAX_RESIDUAL_MV)


def reconcile_flat_leads(ecg: Ecg, flat: np.ndarray) -> str | None:
    """Unmask in place the limb leads that are flat in agreement with the other limb leads.

    A derived lead is flat if it is perpendicular to the cardiac vector. I, II or III is flat
    throughout if both of its electrodes are on the legs; return that lead.
    """
    if not {"I", "II"} <= set(ecg.leads) or len(ecg.leads) < 6:
        return None
    rows = {lead: ecg.leads.index(lead) for lead in LIMB if lead in ecg.leads}
    has_source = ~flat[rows["I"]] & ~flat[rows["II"]]
    flat_leads = [lead for lead in LIMB[:3] if lead in rows and flat[rows[lead]].mean() > 0.9]
    derived = list(rows)[2:]
    for lead in derived:
        columns = flat[rows[lead]] & has_source
        if columns.any() and _is_derived(ecg, lead, columns):
            flat[rows[lead], columns] = False
    if len(flat_leads) != 1 or not all(_is_derived(ecg, lead, slice(None)) for lead in derived):
        return None
    other = rows["II" if flat_leads == ["I"] else "I"]
    flat[rows[flat_leads[0]]] = flat[other]
    return flat_leads[0]


def extend_to_derived_leads(ecg: Ecg, mask: np.ndarray) -> None:
    """Mask in place each limb lead that the recorder computed from masked samples of I or II."""
    if not {"I", "II"} <= set(ecg.leads):
        return
    columns = mask[ecg.leads.index("I")] | mask[ecg.leads.index("II")]
    for row, lead in enumerate(ecg.leads):
        if lead in LIMB[2:] and (columns & ~mask[row]).any() and _is_derived(ecg, lead, columns):
            mask[row] |= columns


def has_inconsistent_limb_leads(ecg: Ecg) -> bool:
    """Whether the valid limb leads violate the Einthoven and Goldberger relations."""
    limb = [lead for lead in LIMB if lead in ecg.leads]
    rows = [ecg.leads.index(lead) for lead in limb]
    samples = ecg.signal[rows, :: max(round(ecg.fs / 50), 1)]
    slopes = samples[:, 1:] - samples[:, :-1]
    if ecg.has_gaps:
        is_present = np.isfinite(slopes).mean(axis=1) > 0.5
        slopes = slopes[is_present][:, np.isfinite(slopes[is_present]).all(axis=0)]
        limb = list(itertools.compress(limb, is_present))
    if len(slopes) < 3 or slopes.shape[1] < 50:
        return False
    errors = slopes - build_derivation_matrix(limb[:2], limb) @ slopes[:2]
    return bool(np.vecdot(errors, errors).max() > 0.35**2 * np.vecdot(slopes, slopes).max())
