"""`condition_ecg`: run each detector once, and merge the results into one validity mask."""

from dataclasses import dataclass, replace

import numpy as np

from heartglass.conditioning import artefact, limb_leads
from heartglass.conditioning.digital import find_generated_samples
from heartglass.conditioning.mains import remove_hum
from heartglass.conditioning.problems import (
    ProblemKind,
    QualityProblem,
    describe_masks,
    format_leads,
    select_leads,
)
from heartglass.conditioning.spikes import remove_spikes
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.ecg.leads import select_independent_leads
from heartglass.errors import HeartglassError

_MIN_SECONDS, _MIN_FS_HZ = 1.0, 20
_MAX_INVALID_FRACTION = 0.85


@dataclass(frozen=True, eq=False)
class ConditionedEcg:
    """`ecg` has the leads and time axis of `source`, with NaN wherever a sample is invalid.

    `spikes` are the times in seconds of the pacing spikes that were removed. `null_lead` is a
    bipolar limb lead that is flat in agreement with the others, which suggests a misplacement.
    """

    ecg: Ecg
    source: Ecg
    problems: tuple[QualityProblem, ...] = ()
    spikes: tuple[float, ...] = ()
    null_lead: str | None = None


def condition_ecg(ecg: Ecg | ConditionedEcg) -> ConditionedEcg:
    """Mask the invalid samples of `ecg`, and remove mains hum and pacing spikes."""
    if isinstance(ecg, ConditionedEcg):
        return ecg
    if not isinstance(ecg, Ecg):
        raise HeartglassError(
            f"`ecg` must be an Ecg; got {type(ecg).__name__}. "
            "Make one with hg.read(path) or hg.Ecg(signal, fs, leads)."
        )
    if ecg.seconds < _MIN_SECONDS or ecg.fs < _MIN_FS_HZ:
        return ConditionedEcg(ecg, ecg)
    masks = dict(find_generated_samples(ecg.signal, ecg.fs))
    signal = apply_masks(ecg.signal, masks)
    signal, mains_hz, hum_mv = remove_hum(signal, ecg.fs)
    signal, spikes = remove_spikes(signal, ecg.fs)
    steps = _find_electrode_faults(ecg, signal, masks)
    null_lead = None
    if (flat := masks.get(ProblemKind.FLAT)) is not None:
        null_lead = limb_leads.reconcile_flat_leads(ecg, flat)
        signal = np.where(np.isnan(signal), ecg.signal, signal)
    _extend_to_whole_leads(masks)
    for mask in masks.values():
        limb_leads.extend_to_derived_leads(ecg, mask)
    if ecg.has_gaps:
        masks[ProblemKind.MISSING] = np.isnan(ecg.signal)
    signal = apply_masks(signal, masks)
    if steps is not None:
        artefact.level_segments(signal, ecg.fs, steps)

    problems = describe_masks(ecg, masks) if masks else []
    if mains_hz:
        leads = select_leads(ecg, hum_mv > 0)
        text = (
            f"Mains hum of {hum_mv.max():.2f} mV at {mains_hz} Hz was filtered out of "
            f"{format_leads(leads, ecg)}."
        )
        problems.append(QualityProblem(ProblemKind.MAINS, text, leads, blocking=False))
    if len(spikes):
        text = f"{len(spikes)} pacing spikes were marked and left out."
        problems.append(QualityProblem(ProblemKind.PACING, text, blocking=False))
    clean = replace(ecg, signal=signal) if problems else ecg
    return ConditionedEcg(clean, ecg, tuple(problems), tuple(spikes.tolist()), null_lead)


def apply_masks(signal: np.ndarray, masks: dict[ProblemKind, np.ndarray]) -> np.ndarray:
    return np.where(np.logical_or.reduce(list(masks.values())), np.nan, signal) if masks else signal


def _extend_to_whole_leads(masks: dict[ProblemKind, np.ndarray]) -> None:
    """Mask throughout, under its main fault, each lead that has almost no valid samples."""
    if not masks:
        return
    fractions = np.logical_or.reduce(list(masks.values())).mean(axis=1)
    for row in np.flatnonzero((fractions > _MAX_INVALID_FRACTION) & (fractions.min() < 0.5)):
        main = max(masks.values(), key=lambda mask: np.count_nonzero(mask[row]))
        for mask in masks.values():
            mask[row] = mask is main


def _find_electrode_faults(
    ecg: Ecg, signal: np.ndarray, masks: dict[ProblemKind, np.ndarray]
) -> np.ndarray | None:
    """Add the faults of `signal` to `masks`. Return the block mask of the steps, if any."""
    is_valid = np.isfinite(signal)
    has_gaps = not is_valid.all()
    blocks = artefact.summarize_blocks(interpolate_gaps(signal) if has_gaps else signal, ecg.fs)
    independent = select_independent_leads(ecg.leads)
    rows = [ecg.leads.index(lead) for lead in independent]
    quiet = artefact.find_quiet_leads(blocks, is_valid[:, :: blocks.width])
    # A disconnected lead predicts no other lead, and would make the connected ones look noisy.
    if has_gaps or quiet.any():
        rows = [row for row in rows if is_valid[row].mean() > 0.5 > quiet[row].mean()]
    steps = artefact.find_steps(blocks)
    r_squared = np.ones(len(signal))
    if len(rows) >= 5:
        r_squared[rows] = artefact.compute_r_squared(signal[rows], ecg.fs)
    artefacts = steps | artefact.find_movement(blocks, rows, r_squared)
    # A short, large artefact also lowers R-squared, and then the rest of the lead is kept.
    fractions = artefacts.sum(axis=1) / artefacts.shape[1]
    is_noise = (fractions > 0.6) | ((r_squared < artefact.MIN_R_SQUARED) & (fractions == 0))
    is_noise &= len(rows) >= 5
    for kind, mask in (
        (ProblemKind.FLAT, quiet),
        (ProblemKind.NOISY, is_noise[:, None].repeat(steps.shape[1], axis=1)),
        (ProblemKind.ARTEFACT, artefacts),
    ):
        if mask.any():
            masks[kind] = masks.get(kind, False) | blocks.to_samples(mask, ecg.samples)
    return steps if steps.any() else None
