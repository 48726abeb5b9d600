"""Loaders for the annotated datasets that the recipes and benchmarks use."""
