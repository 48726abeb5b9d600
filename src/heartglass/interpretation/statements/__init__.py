"""Statements: the lines of a report, from measurements, model outputs and red flags."""
