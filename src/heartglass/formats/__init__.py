"""ECG file readers. `read` detects the format and returns an `Ecg`."""

from heartglass.formats.recording import PatientIdentifiers
from heartglass.formats.registry import detect_format_name, read, read_identifiers

__all__ = ["PatientIdentifiers", "detect_format_name", "read", "read_identifiers"]
