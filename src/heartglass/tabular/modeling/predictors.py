"""Fitted models as NumPy arrays, so evaluation, explanation and storage use the same object.

`score` maps encoded rows to log-odds, or to a probability for KNN and voting trees. The dataclass
field names are keys in model.npz and must not change.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from heartglass.tabular.modeling.trees import TreeEnsemble


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    slopes: np.ndarray
    intercept: np.ndarray
    means: np.ndarray

    def score(self, x: np.ndarray) -> np.ndarray:
        return x @ self.slopes + self.intercept


@dataclass(frozen=True, eq=False)
class KnnPredictor:
    """KNN with k = `count`. `rows` are the training features and `sick` their labels."""

    rows: np.ndarray
    sick: np.ndarray
    count: np.ndarray

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=int(self.count), algorithm="brute").fit(self.rows)

    def score(self, x: np.ndarray) -> np.ndarray:
        return self.sick[self._index.kneighbors(x, return_distance=False)].mean(axis=1)


@dataclass(frozen=True, eq=False)
class SvmPredictor:
    """An RBF-kernel SVM, with Platt scaling folded into `weights` and `intercept`."""

    vectors: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    gamma: np.ndarray

    def score(self, x: np.ndarray) -> np.ndarray:
        # One matrix product gives -gamma |x - v|^2, and exp is four times faster in float32.
        squared_norms = (self.vectors**2).sum(axis=1)
        right = np.c_[2 * self.vectors, -squared_norms, -np.ones(len(squared_norms))].T * self.gamma
        left = np.c_[x, np.ones(len(x)), (x**2).sum(axis=1)]
        chunks = np.array_split(left, len(x) * len(squared_norms) // 2**17 + 1)
        kernels = (np.exp(chunk @ right, dtype=np.float32) for chunk in chunks)
        return np.concatenate([chunk @ self.weights for chunk in kernels]) + self.intercept


@dataclass(frozen=True, eq=False)
class MlpPredictor:
    hidden: np.ndarray
    biases: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray

    def score(self, x: np.ndarray) -> np.ndarray:
        return np.maximum(x @ self.hidden + self.biases, 0) @ self.weights + self.intercept


@dataclass(frozen=True, eq=False)
class LstmPredictor:
    """An LSTM. `steps` (steps, features) masks the features that each time step receives.

    `inputs` and `loop` are the input and recurrent weight matrices.
    """

    means: np.ndarray
    steps: np.ndarray
    inputs: np.ndarray
    loop: np.ndarray
    biases: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray

    def score(self, x: np.ndarray) -> np.ndarray:
        x = (x - self.means).astype(np.float32)
        hidden_state = cell_state = np.zeros((len(x), len(self.weights)), np.float32)
        for step_mask in self.steps:
            gates = (x * step_mask) @ self.inputs + hidden_state @ self.loop + self.biases
            input_gate, forget_gate, cell_gate, output_gate = np.split(gates, 4, axis=1)
            cell_state = expit(forget_gate) * cell_state + expit(input_gate) * np.tanh(cell_gate)
            hidden_state = expit(output_gate) * np.tanh(cell_state)
        return (hidden_state @ self.weights + self.intercept).astype(float)


Predictor = (
    LinearPredictor | KnnPredictor | SvmPredictor | MlpPredictor | LstmPredictor | TreeEnsemble
)
