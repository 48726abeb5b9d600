"""Loaders for published dataset layouts, each with `matches_layout` and `load_layout`."""
