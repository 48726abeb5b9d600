"""Disease risk from a clinical table: nested cross-validation of models, with explanations."""
