"""The ECG as a physical signal: millivolts, a rate and named leads."""

from heartglass.ecg.record import Ecg

__all__ = ["Ecg"]
