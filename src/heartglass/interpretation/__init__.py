"""Interpretation of one ECG: findings, evidence and report text."""
