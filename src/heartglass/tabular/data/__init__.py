"""Reading a clinical table into a checked numeric dataset."""
