"""SHAP, LIME and permutation importance for tabular models."""
