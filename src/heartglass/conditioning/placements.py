"""Electrode placements, and the inverse of those that have one.

Limb reversals follow from the electrodes' potentials, with both legs at one potential. The 24 ways
to place four electrodes then give 12 different recordings.
"""

from dataclasses import replace

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import CHEST, LIMB, LIMB_FROM_I_II

# The limbs of the RA, LA and LL electrodes: R (right arm), L (left arm) or F (foot).
PLACEMENTS = {
    "correct": "RLF",
    "RA/LA": "LRF",
    "LA/LL": "RFL",
    "RA/LL": "FLR",
    "clockwise": "LFR",
    "counter-clockwise": "FRL",
    "RA/RL": "FLF",
    "RA/RL and LA/LL": "FFL",
    "RA on left arm, RL on right arm": "LFF",
    "LA/RL": "RFF",
    "LA on right arm, RL on left arm": "FRF",
    "RA/LL and LA/RL": "FFR",
}
DESCRIPTIONS = {
    "RA/LA": "right and left arm swapped",
    "LA/LL": "left arm and left leg swapped",
    "RA/LL": "right arm and left leg swapped",
    "clockwise": "limb electrodes rotated clockwise",
    "counter-clockwise": "limb electrodes rotated counter-clockwise",
    "RA/RL": "right arm and right leg swapped",
    "RA/RL and LA/LL": "each arm swapped with its leg",
    "RA on left arm, RL on right arm": "the RA electrode on the left arm, and LA on a leg",
    "LA/RL": "left arm and right leg swapped",
    "LA on right arm, RL on left arm": "the LA electrode on the right arm, and RA on a leg",
    "RA/LL and LA/RL": "each arm swapped with the opposite leg",
}
# Each limb's potential above the right arm's, as multiples of I and II.
_POTENTIALS = {"R": (0, 0), "L": (1, 0), "F": (0, 1)}
# The chest position that each of the recorded V1 to V6 came from.
CHEST_ORDERS = (
    "123456", "654321", "213456", "132456", "124356", "123546",
    "123465", "321456", "123654", "623451", "153426",
)  # fmt: skip


def get_potentials(placement: str) -> np.ndarray:
    """(3, 2): the potentials of the RA, LA and LL electrodes, as multiples of the true I and II."""
    return np.array([_POTENTIALS[limb] for limb in PLACEMENTS[placement]], float)


def get_null_lead(placement: str) -> str | None:
    """The lead with both electrodes on the legs. A placement that has one has no inverse."""
    right_arm, left_arm, left_leg = list(PLACEMENTS[placement])
    return (
        "I"
        if right_arm == left_arm
        else "II"
        if right_arm == left_leg
        else "III"
        if left_arm == left_leg
        else None
    )


def undo_misplacement(ecg: Ecg, placement: str, chest_order: str) -> Ecg:
    """The ECG that correct electrodes would have recorded. `placement` has no null lead.

    Each lead is a true lead or its negative, so the validity mask moves with its samples.
    """
    potentials = get_potentials(placement)
    recorded = LIMB_FROM_I_II @ (potentials[1:] - potentials[0])
    sources = {f"V{digit}": (lead, 1) for lead, digit in zip(CHEST, chest_order, strict=True)}
    for lead, weights in zip(LIMB, recorded, strict=True):
        for sign in (1, -1):
            for row in np.flatnonzero((sign * weights == LIMB_FROM_I_II).all(axis=1)):
                sources[LIMB[row]] = (lead, sign)
    pairs = [sources.get(lead, (lead, 1)) for lead in ecg.leads]
    return replace(ecg, signal=np.stack([sign * ecg.lead(lead) for lead, sign in pairs]), device={})
