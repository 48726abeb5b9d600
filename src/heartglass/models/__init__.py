"""`Model` (a network with its preprocessing), model loading, and the bundled classifiers."""
