"""Diagnostic accuracy metrics, confidence intervals and hypothesis tests."""
