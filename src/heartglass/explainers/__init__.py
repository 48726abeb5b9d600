"""Explanation methods. `registry` dispatches to `masking`, `gradient`, `editing` and `cohort`."""
