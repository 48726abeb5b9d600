"""The grid on which attribution maps are compared: 40 ms cells in each independent lead."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from heartglass.ecg.leads import build_derivation_matrix
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.partition import partition_ecg

CELL_MS = 40


@dataclass(frozen=True)
class Span:
    """A time interval in seconds, in `leads`, or in all leads if `leads` is empty."""

    start: float
    end: float
    leads: tuple[str, ...] = ()


class CellGrid:
    """A grid of shape (sources, columns). Leads that the model does not read are excluded."""

    def __init__(self, request: ExplanationContext) -> None:
        self.ecg, model = request.ecg, request.model
        self._partition = partition_ecg(
            request, "windows", window_ms=max(CELL_MS, 1000 / self.ecg.fs)
        )
        mixing = model.compute_lead_matrix(self.ecg.leads) @ self._partition.derivation_matrix
        self._is_read = mixing.any(axis=0)
        # The ECG rows on the grid, and the matrix that maps them to the model's leads.
        self.sources, self.mixing = self._partition.sources[self._is_read], mixing[:, self._is_read]
        self.column_of_sample = self._partition.segment_indices
        self._sample_counts = np.bincount(self.column_of_sample)
        self._is_signed = model.is_classifier
        self.shape = len(self.sources), len(self._sample_counts)
        self._tie_breakers = np.random.default_rng(request.seed).random(self.shape)

    def average_attribution(self, attribution: np.ndarray) -> np.ndarray:
        """Return the mean attribution per cell; its absolute value for a regression model."""
        if attribution.ndim == 1:
            sums = np.broadcast_to(np.bincount(self.column_of_sample, attribution), self.shape)
        else:
            sums = self._partition.sum_map(attribution).reshape(self._partition.shape)[
                self._is_read
            ]
        # Cast to float32, so that rounding error does not break ties within one part.
        means = (sums / self._sample_counts).astype(np.float32).astype(float)
        return means if self._is_signed else np.abs(means)

    def rank_cells(self, evidence: np.ndarray) -> np.ndarray:
        """Rank cells from 0, highest evidence first. Ties use one random order for all methods."""
        order = np.lexsort((self._tie_breakers.ravel(), -evidence.ravel()))
        return np.argsort(order).reshape(self.shape)

    def build_region_mask(self, spans: Iterable[Span]) -> np.ndarray:
        """Mask the cells centred in a span. A derived lead selects both of its source leads."""
        leads = self.ecg.leads
        source_leads = [leads[row] for row in self._partition.sources]
        centres_s = (np.cumsum(self._sample_counts) - self._sample_counts / 2) / self.ecg.fs
        inside = np.zeros((len(source_leads), len(centres_s)), bool)
        for span in spans:
            columns = (centres_s >= span.start) & (centres_s < span.end)
            columns[np.abs(centres_s - (span.start + span.end) / 2).argmin()] = True
            inside[
                np.ix_(
                    build_derivation_matrix(source_leads, span.leads or leads).any(axis=0), columns
                )
            ] = True
        return inside[self._is_read]
