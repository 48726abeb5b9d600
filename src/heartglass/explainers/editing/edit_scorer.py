"""Scoring of edited copies of one ECG. Scores of all labels are cached, so targets share them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from heartglass.clinical.quality import MIN_DIAGNOSTIC_FS_HZ
from heartglass.edits.trace import InfeasibleEditError, Trace
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.editing.interventions import (
    Intervention,
    InterventionRange,
    list_local_interventions,
)

Interventions = tuple[Intervention, ...]
# The score's distance to the threshold after each set of interventions; negative if flipped.
MarginFunction = Callable[[Sequence[Sequence[Intervention]]], np.ndarray]


def sort_interventions(interventions: Iterable[Intervention]) -> Interventions:
    return tuple(sorted(interventions, key=lambda intervention: intervention.order))


class EditScorer:
    """Edits are applied at the model's sampling rate if that is lower than the ECG's."""

    def __init__(self, context: ExplanationContext) -> None:
        self.context, ecg = context, context.recorded
        fs = min(ecg.fs, max(context.model.card.fs, MIN_DIAGNOSTIC_FS_HZ))
        self.trace = Trace.from_ecg(ecg, context.beats).downsample(fs)
        self.passes = 0
        self.base_scores = self.score([lambda: self.trace])[0]
        self._scores: dict[Interventions, np.ndarray] = {}
        self._full_traces: dict[Intervention, Trace] = {}

    def score(self, edits: Sequence[Callable[[], Trace]]) -> np.ndarray:
        """Return scores (edits, labels), with NaN for an edit that is impossible on this ECG."""
        possible = []

        def iterate_edited() -> Iterator:
            for row, edit in enumerate(edits):
                try:
                    edited = edit()
                except InfeasibleEditError:
                    continue
                possible.append(row)
                yield edited.independent_ecg if edited.valid is None else edited.ecg

        possible_scores = self.context.model.scores(iterate_edited())
        scores = np.full((len(edits), possible_scores.shape[1]), np.nan)
        scores[possible] = possible_scores
        self.passes += len(possible_scores)
        return scores

    def score_interventions(self, sets: Sequence[Iterable[Intervention]]) -> np.ndarray:
        """Return scores (sets, labels) after applying each set of interventions."""
        keys = [sort_interventions(interventions) for interventions in sets]
        uncached = [key for key in dict.fromkeys(keys) if key not in self._scores]
        self._scores.update(
            zip(uncached, self.score([partial(self._apply_all, k) for k in uncached]), strict=True)
        )
        return np.reshape([self._scores[key] for key in keys], (len(keys), len(self.base_scores)))

    def get_range(self, intervention: Intervention) -> InterventionRange:
        return intervention.get_range(self.trace, self._apply_fully(intervention))

    def localize(self, edits: Interventions, get_margins: MarginFunction) -> Interventions:
        """Restrict each edit to the fewest leads and waves for which the margin stays negative."""
        for index, edit in enumerate(edits):
            for candidates in list_local_interventions(self.trace, edit):
                sets = [(*edits[:index], local, *edits[index + 1 :]) for local in candidates]
                if sets and (margins := get_margins(sets)).min() < 0:
                    return self.localize(sets[margins.argmin()], get_margins)
        return edits

    def _apply_fully(self, intervention: Intervention) -> Trace:
        intervention = replace(intervention, fraction=1.0)
        if intervention not in self._full_traces:
            self._full_traces[intervention] = intervention.apply(self.trace, seed=self.context.seed)
        return self._full_traces[intervention]

    def _apply_all(self, interventions: Interventions) -> Trace:
        first, seed = interventions[0], self.context.seed
        if first.fraction == 1 and len(interventions) > 1:
            trace = self._apply_fully(first)
        else:
            full_trace = self._apply_fully(first) if isinstance(first.value, str) else None
            trace = first.apply(self.trace, seed=seed, full_trace=full_trace)
        for intervention in interventions[1:]:
            trace = intervention.apply(trace, seed=seed)
        return trace
