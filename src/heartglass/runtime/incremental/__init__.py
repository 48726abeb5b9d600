"""Incremental inference: recompute only the activations that a local input change affects."""
