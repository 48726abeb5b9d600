"""Batch jobs: predict, measure or interpret many ECG files into one table."""
