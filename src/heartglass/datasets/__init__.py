"""ECG cohorts: dataset layouts, manifests, targets and screening."""
