"""Synthetic ECG-like inputs for verifying, exporting and translating a network."""

from typing import TYPE_CHECKING

import numpy as np

from heartglass.models import preprocessing
from heartglass.models.card import Card

if TYPE_CHECKING:
    from heartglass.models.model import Model

# A graph that declares a dynamic batch axis may still work only at batch sizes 1 and 2.
EXAMPLE_BATCH_SIZE = 3
# (Offset from the R peak in s, width in s, amplitude in mV) of the P, R, S and T waves.
_WAVES = ((-0.16, 0.025, 0.15), (0.0, 0.012, 1.0), (0.03, 0.012, -0.3), (0.27, 0.05, 0.3))


def generate_example_windows(card: Card, batch_size: int = EXAMPLE_BATCH_SIZE) -> np.ndarray:
    """Distinct ECG-like windows (rows, leads, samples) in the model's unit."""
    rng = np.random.default_rng(0)
    rr = rng.uniform(0.6, 1.1, (batch_size, 1, 1))
    phase = np.arange(card.samples) / card.fs % rr - 0.25
    signal = rng.normal(0, 0.01, (batch_size, len(card.leads), card.samples))
    for centre, width, millivolts in _WAVES:
        gain = rng.normal(0.5, 0.7, (batch_size, len(card.leads), 1))
        signal += gain * millivolts * np.exp(-0.5 * ((phase - centre) / width) ** 2)
    return (signal / card.millivolts_per_unit).astype(np.float32)


def generate_example_tables(
    card: Card, batch_size: int = EXAMPLE_BATCH_SIZE
) -> tuple[np.ndarray, ...]:
    return (np.zeros((batch_size, len(card.tabular)), np.float32),) if card.tabular else ()


def generate_example_inputs(
    model: Model, batch_size: int = EXAMPLE_BATCH_SIZE
) -> tuple[np.ndarray, ...]:
    card = model.card
    signal = preprocessing.apply_layout(
        card, preprocessing.normalize_windows(card, generate_example_windows(card, batch_size))
    )
    return (np.ascontiguousarray(signal, np.float32), *generate_example_tables(card, batch_size))
