"""Training of the three networks behind `scan`."""
