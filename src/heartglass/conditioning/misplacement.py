"""Electrode misplacement, from a network that was trained on simulated reversals."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from heartglass.arrays import softmax
from heartglass.conditioning.pipeline import ConditionedEcg
from heartglass.conditioning.placements import (
    CHEST_ORDERS,
    DESCRIPTIONS,
    PLACEMENTS,
    get_null_lead,
    get_potentials,
    undo_misplacement,
)
from heartglass.conditioning.problems import select_leads
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps, remove_baseline, resample
from heartglass.ecg.leads import CHEST, INDEPENDENT, LIMB
from heartglass.results import NOT_SERIALIZED
from heartglass.runtime import Network
from heartglass.runtime.bundled_network import BundledNetwork

_FS, _MIN_SECONDS, _MAX_SECONDS = 100, 2.5, 30
_PLACEMENT_NAMES = tuple(PLACEMENTS)
# The thresholds were chosen on development data for under 0.5% false alarms in all. A major
# swap moves the RA electrode. LA/LL and adjacent chest swaps resemble normal variants.
_MAJOR_INDICES, _MAJOR_THRESHOLD, _MINOR_THRESHOLD = [1, 3, 4, 5], 0.6, 0.99
_CHEST_THRESHOLDS = np.array([np.inf, 0.4, *[0.9995] * 5, 0.99, 0.9995, 0.999, 0.99])
_MIN_CORRECTION_PROBABILITY, _CLEAR_PROBABILITY = 0.7, 0.9
# The vote cancels the training prior, in which the correct placement is 16.5 times as likely.
_LOG_PRIOR = np.log([16.5, 1, 1, 1, 1, 1])


@dataclass(frozen=True)
class Misplacement:
    """A suspected misplacement: a key of `PLACEMENTS` and one of `CHEST_ORDERS`.

    `corrected` is None if the swap is uncertain or has no exact inverse.
    """

    name: str
    text: str
    placement: str
    chest_order: str
    corrected: Ecg | None = field(default=None, repr=False, metadata=NOT_SERIALIZED)


@cache
def load_network() -> Network:
    return BundledNetwork.load("heartglass.conditioning", "misplacement.onnx")


@cache
def _build_permutation_group() -> tuple[np.ndarray, np.ndarray]:
    """The matrices on (I, II) of the first six placements, and the index of each pair's product."""
    potentials = np.array([get_potentials(name) for name in _PLACEMENT_NAMES[:6]])
    matrices = potentials[:, 1:] - potentials[:, :1]
    products = matrices[:, None] @ matrices[None]
    return matrices, (products[:, :, None] == matrices).all(axis=(3, 4)).argmax(axis=2)


def predict_placements(ecg: Ecg) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of `PLACEMENTS` and of `CHEST_ORDERS`. An absent lead is masked."""
    sample_count = min(ecg.samples, round(_MAX_SECONDS * ecg.fs))
    signal = np.full((len(INDEPENDENT), sample_count), np.nan, np.float32)
    for row, lead in enumerate(INDEPENDENT):
        if lead in ecg.leads:
            signal[row] = ecg.signal[ecg.leads.index(lead), :sample_count]
    inputs = remove_baseline(resample(interpolate_gaps(signal), ecg.fs, _FS), _FS, 1.0)
    if ecg.has_gaps:
        indices = (np.arange(inputs.shape[1]) * ecg.fs / _FS).astype(int)
        inputs *= np.isfinite(signal.take(indices, axis=1, mode="clip"))
    logits = load_network()(inputs[None])[0]
    limb, chest = softmax(logits[: len(PLACEMENTS)]), softmax(logits[len(PLACEMENTS) :])
    if limb[0] > _CLEAR_PROBABILITY:
        return limb, chest
    # Each further permutation of the three limb electrodes gives another vote on the placement.
    matrices, products = _build_permutation_group()
    views = np.repeat(inputs[None], len(matrices), axis=0)
    views[:, :2] = matrices @ inputs[:2]
    votes = np.take_along_axis(load_network()(views), products, axis=1).mean(axis=0)
    limb[: len(votes)] = limb[: len(votes)].sum() * softmax(votes + _LOG_PRIOR)
    return limb, chest


def detect_misplacement(conditioned: ConditionedEcg) -> Misplacement | None:
    """The most likely misplacement, if any is suspected. Requires I, II and six leads in all."""
    ecg = conditioned.ecg
    has_leads = {"I", "II"} <= set(select_leads(ecg, np.isfinite(ecg.signal).any(axis=1)))
    if not has_leads or len(ecg.leads) < len(LIMB) or ecg.seconds < _MIN_SECONDS:
        return None
    limb, chest = predict_placements(ecg)
    limb_index = chest_index = 0
    if conditioned.null_lead:
        is_match = [get_null_lead(name) == conditioned.null_lead for name in PLACEMENTS]
        limb_index = int(np.where(is_match, limb, -1).argmax())
    elif limb[_MAJOR_INDICES].sum() > _MAJOR_THRESHOLD or limb[1:].max() > _MINOR_THRESHOLD:
        limb_index = 1 + int(limb[1:].argmax())
    if set(CHEST) <= set(ecg.leads) and (chest > _CHEST_THRESHOLDS).any():
        chest_index = int((chest > _CHEST_THRESHOLDS).argmax())
    if not limb_index and not chest_index:
        return None
    return _build_misplacement(
        conditioned,
        _PLACEMENT_NAMES[limb_index],
        CHEST_ORDERS[chest_index],
        is_certain=all(
            probabilities[index] > _MIN_CORRECTION_PROBABILITY
            for probabilities, index in ((limb, limb_index), (chest, chest_index))
            if index
        ),
    )


def _describe_chest_order(order: str) -> str:
    moved = [
        f"V{digit}" for digit, expected in zip(order, "123456", strict=True) if digit != expected
    ]
    return f"{moved[1]} and {moved[0]} swapped" if len(moved) == 2 else "V1 to V6 in reverse order"


def _build_misplacement(
    conditioned: ConditionedEcg, placement: str, chest_order: str, *, is_certain: bool
) -> Misplacement:
    swaps = [DESCRIPTIONS[placement]] if placement != "correct" else []
    swaps += [_describe_chest_order(chest_order)] if chest_order != CHEST_ORDERS[0] else []
    swap = "; ".join(swaps)
    text = f"Suspected electrode misplacement: {'probably' if is_certain else 'possibly'} {swap}."
    if null_lead := get_null_lead(placement):
        text += f" Lead {null_lead} is almost flat, which a loose electrode also causes."
    elif placement not in ("correct", "LA/LL") or chest_order == CHEST_ORDERS[1]:
        text += " Dextrocardia is the alternative: it inverts lead I, and R shrinks from V1 to V6."
    text += " Check the electrodes and record again."
    can_undo = is_certain and not null_lead
    corrected = undo_misplacement(conditioned.source, placement, chest_order) if can_undo else None
    return Misplacement(f"electrode misplacement ({swap})", text, placement, chest_order, corrected)
