"""Lead names, and the linear relations between the limb leads."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from heartglass.errors import HeartglassError

LIMB = ("I", "II", "III", "aVR", "aVL", "aVF")
CHEST = ("V1", "V2", "V3", "V4", "V5", "V6")
STANDARD = LIMB + CHEST
INDEPENDENT = ("I", "II", *CHEST)
# Wildcard lead name: resolves to I, else II, else the recording's first lead.
ANY = "any"

# Each limb lead as a multiple of I plus a multiple of II (Einthoven and Goldberger).
LIMB_FROM_I_II = np.array([[1, 0], [0, 1], [-1, 1], [-0.5, -0.5], [1, -0.5], [-0.5, 1]])
# The heart's frontal vector (leftward, downward) from I and II.
VECTOR_FROM_I_II = np.array([[1, 0], [-(3**-0.5), 2 * 3**-0.5]])

TERRITORIES = {
    "inferior": ("II", "III", "aVF"),
    "septal": ("V1", "V2"),
    "anterior": ("V1", "V2", "V3", "V4"),
    "lateral": ("I", "aVL", "V5", "V6"),
    "limb": LIMB,
    "chest": CHEST,
}

_ALIASES = {lead.lower(): lead for lead in STANDARD}
for _number, _lead in enumerate(LIMB[:3], start=1):
    _ALIASES |= dict.fromkeys(
        (f"d{_lead.lower()}", f"ml{_lead.lower()}", f"d{_number}", f"l{_number}"), _lead
    )
_ALIASES |= {f"c{lead[1]}": lead for lead in CHEST}
_AFFIX_PATTERN = re.compile(r"^(mdc)?(ecg|ekg)?(lead)?|\((einthoven|goldberger|wilson)\)$")


@lru_cache(maxsize=1024)
def normalize_lead_name(name: str) -> str:
    """Return the standard spelling ("Lead ii", "DII" and "MLII" are II), or else `name`."""
    return _ALIASES.get(_AFFIX_PATTERN.sub("", re.sub(r"[\s_]", "", name.lower())), name.strip())


def resolve_any_lead(available: Sequence[str]) -> str:
    """Return the lead that the `ANY` wildcard selects from `available`."""
    return (
        "I"
        if has_frontal_plane(available) or "I" in available
        else "II"
        if "II" in available
        else available[0]
    )


def build_derivation_matrix(available: Sequence[str], requested: Sequence[str]) -> np.ndarray:
    """The (requested, available) matrix that selects leads and derives missing limb leads."""
    return _build_cached_matrix(tuple(available), tuple(requested)).copy()


@lru_cache(maxsize=256)
def _build_cached_matrix(available: Sequence[str], requested: Sequence[str]) -> np.ndarray:
    matrix = np.zeros((len(requested), len(available)), np.float32)
    pair = [lead for lead in LIMB if lead in available][:2]
    if ANY in requested:
        requested = [resolve_any_lead(available) if lead == ANY else lead for lead in requested]
    missing = [
        lead
        for lead in requested
        if lead not in available and not (lead in LIMB and len(pair) == 2)
    ]
    if missing:
        raise HeartglassError(
            f"lead {', '.join(missing)} is required, but the ECG has only {', '.join(available)}."
        )
    for row, lead in enumerate(requested):
        if lead in available:
            matrix[row, available.index(lead)] = 1
        else:
            basis = LIMB_FROM_I_II[[LIMB.index(name) for name in pair]]
            weights = LIMB_FROM_I_II[LIMB.index(lead)] @ np.linalg.inv(basis)
            matrix[row, [available.index(name) for name in pair]] = weights
    return matrix


def has_frontal_plane(leads: Sequence[str]) -> bool:
    """Whether there are two limb leads, which determine all six."""
    return sum(lead in leads for lead in LIMB) >= 2


def select_independent_leads(leads: Sequence[str]) -> tuple[str, ...]:
    """Drop the limb leads after the first two, of which they are linear combinations."""
    derived = [lead for lead in LIMB if lead in leads][2:]
    return tuple(lead for lead in leads if lead not in derived)
