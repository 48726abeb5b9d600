"""Deletion and insertion curves: the score as the top-ranked cells are removed or restored.

Higher faithfulness is better.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from heartglass.ecg.filters import interpolate_gaps
from heartglass.explainers.context import ExplanationContext
from heartglass.games import Game
from heartglass.grading.cells import CellGrid
from heartglass.runtime.network import run_in_batches

# Symmetric about 0.5, so that a random ranking has zero expected faithfulness.
FRACTIONS = np.array([0, 0.05, 0.2, 0.5, 0.8, 0.95, 1])
_MAX_BATCH_SAMPLES = 1 << 21


def _replace_with_zeros(
    signal: np.ndarray, column_of_sample: np.ndarray, rng: Generator
) -> np.ndarray:
    return np.zeros_like(signal)


def _replace_with_noise(
    signal: np.ndarray, column_of_sample: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return Gaussian noise with the mean and standard deviation of each lead."""
    noise = rng.standard_normal(signal.shape, np.float32)
    return signal.mean(axis=1, keepdims=True) + signal.std(axis=1, keepdims=True) * noise


def _replace_with_swapped_cells(
    signal: np.ndarray, column_of_sample: np.ndarray, rng: Generator
) -> np.ndarray:
    """Fill each cell from a random offset in its lead. Reversing 40 ms would change too little."""
    samples = signal.shape[1]
    offsets = rng.integers(samples, size=(len(signal), column_of_sample[-1] + 1))[
        :, column_of_sample
    ]
    return np.take_along_axis(signal, (np.arange(samples) + offsets) % samples, axis=1)


REPLACEMENTS: dict[str, Callable[[np.ndarray, np.ndarray, Generator], np.ndarray]] = {
    "zero": _replace_with_zeros,
    "random": _replace_with_noise,
    "swap": _replace_with_swapped_cells,
}


class CurveScorer:
    """Maps cell ranks to scores of shape (replacements, [deletion, insertion], fractions).

    For a regression model, the score is the negative distance from the unmodified ECG's output.
    """

    def __init__(
        self, request: ExplanationContext, target: str, grid: CellGrid, map_count: int
    ) -> None:
        model, ecg = request.model, request.ecg
        signal = interpolate_gaps(ecg.signal)
        self._ecg, self._grid, self._label_index = ecg, grid, model.index(target)
        self._model_input = model.condition_signals(signal, ecg.fs, ecg.leads)
        evaluation_count = map_count * len(REPLACEMENTS) * 2 * len(FRACTIONS)
        self._model = model.compile_for_job(self._model_input[None], [ecg], evaluation_count)
        source_signal, rng = signal[grid.sources], np.random.default_rng([request.seed, 1])
        self._differences = np.stack(
            [
                source_signal - replacement(source_signal, grid.column_of_sample, rng)
                for replacement in REPLACEMENTS.values()
            ]
        )
        if request.valid is not None:
            self._differences *= request.valid[grid.sources]
        empty_mask = np.zeros(grid.shape, bool)
        self._endpoint_scores = self._score_masks(np.stack([empty_mask, ~empty_mask]))
        # Methods that agree on the top-ranked cells share those passes.
        self._game = Game(
            lambda removed: self._score_masks(removed.reshape(-1, *grid.shape)).T, empty_mask.size
        )

    def __call__(self, ranks: np.ndarray) -> np.ndarray:
        top = ranks.ravel() < (FRACTIONS[1:-1] * ranks.size).round()[:, None]
        inner = self._game(np.concatenate([top, ~top])).T.reshape(len(REPLACEMENTS), 2, -1)
        curves = np.concatenate(
            [self._endpoint_scores[..., None], inner, self._endpoint_scores[:, ::-1, None]], axis=2
        )
        return (
            curves if self._model.is_classifier else -np.abs(curves - self._endpoint_scores[0, 0])
        )

    def _score_masks(self, removed: np.ndarray) -> np.ndarray:
        """Return scores of shape (replacements, masks), with the `removed` cells replaced."""
        model, grid = self._model, self._grid

        def score_batch(replacement: np.ndarray, mask: np.ndarray) -> np.ndarray:
            difference = model.filter(
                self._differences[replacement] * removed[mask][..., grid.column_of_sample],
                self._ecg.fs,
            )
            return model.evaluate(self._model_input - grid.mixing @ difference, [self._ecg])[
                :, self._label_index
            ]

        pairs = np.indices((len(REPLACEMENTS), len(removed))).reshape(2, -1)
        batch_size = max(_MAX_BATCH_SAMPLES // self._differences[0].size, 1)
        return (
            run_in_batches(score_batch, list(pairs), batch_size)
            .reshape(len(REPLACEMENTS), -1)
            .astype(float)
        )


def compute_areas(curves: np.ndarray) -> np.ndarray:
    """Integrate each curve over `FRACTIONS`, along the last axis."""
    return np.asarray(np.trapezoid(curves, FRACTIONS))


def compute_faithfulness(curves: np.ndarray) -> np.ndarray:
    """Return the insertion area minus the deletion area, averaged over the replacements."""
    areas = compute_areas(curves)
    return np.asarray((areas[..., 1] - areas[..., 0]).mean(axis=-1))
