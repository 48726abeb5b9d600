"""Training and scoring of the bundled twelve-lead model."""
