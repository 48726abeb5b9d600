"""Measurements, signal quality, textbook criteria, red flags and label names."""
