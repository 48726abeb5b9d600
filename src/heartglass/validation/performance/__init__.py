"""Diagnostic accuracy: overall, by subgroup and against comparators."""
