"""Edits: functions from an ECG to an ECG."""
