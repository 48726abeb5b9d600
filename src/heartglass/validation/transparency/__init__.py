"""What the model relies on: TCAV, phenotype clusters and explained cases."""
