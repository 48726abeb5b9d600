"""A plain function of NumPy arrays as a network."""

import hashlib
import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from heartglass.runtime.network import run_in_batches, select_output


class CallableNetwork:
    """`function` gets at most `batch_size` rows at a time, as copies that it may overwrite."""

    def __init__(
        self, function: Callable[..., Any], *, output: int | str = 0, batch_size: int = 256
    ) -> None:
        self.function = function
        self.output = output
        self.batch_size = batch_size

    @cached_property
    def digest(self) -> str:
        """Hashes the pickled state, which for a plain function is only its name."""
        try:
            state = pickle.dumps(self.function)
        except Exception:  # Pickling runs the object's own code, which may raise anything.
            state = getattr(self.function, "__qualname__", type(self.function).__name__).encode()
        return hashlib.sha256(state + repr(self.output).encode()).hexdigest()

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        return run_in_batches(self._run, inputs, self.batch_size)

    def _run(self, *inputs: np.ndarray) -> np.ndarray:
        result = self.function(*(np.array(x, order="C") for x in inputs))
        if isinstance(result, list) and not any(np.ndim(item) > 1 for item in result):
            return np.array(result)  # One row per input, not a list of several outputs.
        return np.array(select_output(result, self.output))
