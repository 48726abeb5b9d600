"""Streaming analysis of long recordings: beats, AF episodes, pauses and heart rate."""
