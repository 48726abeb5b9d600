"""Adapters for a network that takes its inputs as one tuple, or needs a user's preprocessing."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from heartglass.runtime import CallableNetwork, Network


def takes_one_argument(function: Callable[..., Any]) -> bool:
    """Whether `function` cannot be called as `function(signal, table)`."""
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return True
    except ValueError:  # A built-in function has no signature.
        pass
    return False


@dataclass(frozen=True)
class TupleInputFunction:
    function: Callable[..., Any]

    def __call__(self, *inputs: np.ndarray) -> Any:
        # A lone signal stays bare, so that verification can detect a superfluous `tabular`.
        return self.function(inputs if len(inputs) > 1 else inputs[0])


@dataclass(frozen=True, eq=False)
class PreprocessedNetwork:
    """Applies `preprocess` to a copy of each signal, one at a time, before `network`.

    One at a time, so that a statistic such as `x.max()` cannot mix the ECGs of a batch.
    """

    network: Network
    preprocess: Callable[[np.ndarray], Any]

    @cached_property
    def digest(self) -> str:
        text = self.network.digest + CallableNetwork(self.preprocess).digest
        return hashlib.sha256(text.encode()).hexdigest()

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        signals, *tables = inputs
        rows = [np.asarray(self.preprocess(row.copy()), np.float32) for row in signals]
        return self.network(np.stack(rows), *tables)
