"""The comparison of an ECG with the patient's previous one."""
