"""Preprocessing, estimators, cross-validation and metrics."""
