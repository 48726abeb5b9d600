"""`ExplanationContext`: the inputs of an explanation method, with cached derived values."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from heartglass.ecg import Ecg
from heartglass.ecg.leads import INDEPENDENT, STANDARD, build_derivation_matrix
from heartglass.errors import HeartglassError
from heartglass.models.masks import arrange_independent_leads, find_sole_lead
from heartglass.models.model import Model
from heartglass.results import Provenance
from heartglass.waves.beats import Beats

if TYPE_CHECKING:
    from heartglass.clinical.measurements import Measurements

_STANDARD_MATRIX = build_derivation_matrix(INDEPENDENT, STANDARD)


class NotApplicableError(HeartglassError):
    """The method does not support this model. `explain` appends the methods that do."""


@dataclass(frozen=True, eq=False)
class ExplanationContext:
    """One model and one ECG. A method is `f(context, target, **options) -> Explanation`.

    `recorded` is the ECG as passed. If the model masks part of it, `ecg` is the zero-filled signal
    in the twelve standard leads, and `valid` (leads, samples) is false where it is masked.
    """

    model: Model
    ecg: Ecg
    seed: int = 0
    known_beats: Beats | None = None
    recorded: Ecg = field(init=False, repr=False)
    valid: np.ndarray | None = field(init=False, default=None, repr=False)

    def __post_init__(self) -> None:
        # Methods must perturb the signal that the model scores, which has zeros where it is masked.
        object.__setattr__(self, "recorded", self.ecg)
        filled = self.model.fill_masked(self.ecg)
        if filled is not self.ecg:
            object.__setattr__(self, "known_beats", self.beats)
            object.__setattr__(self, "ecg", filled)
            is_masked = np.isnan(arrange_independent_leads(self.recorded))
            object.__setattr__(self, "valid", np.abs(_STANDARD_MATRIX) @ is_masked == 0)

    @cached_property
    def lead_names(self) -> dict[str, str]:
        """The recorded name of each lead of `ecg` that has a valid sample."""
        if self.valid is None:
            return {lead: lead for lead in self.ecg.leads}
        if sole_lead := find_sole_lead(self.recorded):
            return {"I": sole_lead}
        return {lead: lead for lead, row in zip(STANDARD, self.valid, strict=True) if row.any()}

    @cached_property
    def display_ecg(self) -> Ecg:
        """`ecg` with NaN where it is masked, so that a figure draws no zero as signal."""
        if self.valid is None:
            return self.ecg
        leads: tuple[str, ...] = STANDARD
        if sole_lead := find_sole_lead(self.recorded):
            # The name exchange keeps the rows aligned with those of an attribution map.
            leads = (sole_lead, *("I" if lead == sole_lead else lead for lead in STANDARD[1:]))
        return replace(self.ecg, signal=np.where(self.valid, self.ecg.signal, np.nan), leads=leads)

    def apply_mask(self, signal: np.ndarray) -> np.ndarray:
        """Return `signal`, on the axes of `ecg`, with zeros in the masked samples."""
        if self.valid is None:
            return signal
        rows = [STANDARD.index(lead) for lead in INDEPENDENT]
        return np.asarray(_STANDARD_MATRIX @ np.where(self.valid, signal, 0)[rows])

    def restore_masked_inputs(self, inputs: np.ndarray, original: np.ndarray) -> np.ndarray:
        """Copy the masked samples of `original` into `inputs`; both are conditioned signals."""
        if self.valid is None:
            return inputs
        columns = np.linspace(0, self.ecg.samples - 1, original.shape[-1]).round().astype(int)
        lead_matrix = np.abs(self.model.compute_lead_matrix(STANDARD))
        return np.where(lead_matrix @ ~self.valid[:, columns] > 0, original, inputs)

    @cached_property
    def beats(self) -> Beats:
        from heartglass.waves.delineation import delineate

        return delineate(self.ecg) if self.known_beats is None else self.known_beats

    @cached_property
    def measurements(self) -> Measurements:
        from heartglass.clinical.measurements import measure

        return measure(self.ecg, beats=self.beats)

    @cached_property
    def scores(self) -> np.ndarray:
        """The model's score for every label on the unmodified ECG."""
        return self.model.scores(self.ecg)[0]

    def build_provenance(self, **settings: Any) -> Provenance:
        return Provenance(self.ecg.digest(), self.model.digest, self.seed, settings)
