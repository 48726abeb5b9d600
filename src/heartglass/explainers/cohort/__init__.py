"""Methods over a cohort: mean attribution, permutation importance, trees, neighbours."""
