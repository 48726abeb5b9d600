"""Black-box methods that replace parts of the ECG with a baseline: Shapley, LIME, occlusion."""
