"""The validation dossier: performance, transparency and robustness of any model on a cohort."""
