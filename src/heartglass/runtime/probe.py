"""Helpers that verify an optimized network against the original on random inputs."""

import numpy as np

# Reordering float32 sums changes them by about 1e-6 (relative); a wrong graph by far more.
_TOLERANCE = 1e-4
# A float32 probability resolves logits up to this size to about 1e-3.
MAX_RESOLVED_LOGIT = 10


def are_outputs_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two outputs are equal up to rounding error."""
    if actual.shape != expected.shape:
        return False
    magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=_TOLERANCE * magnitude, equal_nan=True)


def generate_probe(
    example: np.ndarray, *, batch_size: int, length: int | None = None
) -> np.ndarray:
    """`batch_size` noisy rows on the scale of `example`; `length` resizes the last axis."""
    shape = (batch_size, *example.shape[1:])
    rows = np.resize(example, shape if length is None else (*shape[:-1], length))
    if rows.dtype.kind != "f":
        return rows
    noise = np.random.default_rng(0).standard_normal(rows.shape)
    return (rows + (float(example.std()) or 1.0) * noise).astype(rows.dtype)
