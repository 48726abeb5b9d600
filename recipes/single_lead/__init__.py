"""Training and scoring of the bundled single-lead model."""
