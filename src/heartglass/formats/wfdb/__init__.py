"""WFDB records: headers, signal files and multi-segment records."""
