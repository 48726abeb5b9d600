"""Training of the network behind `delineate`."""
