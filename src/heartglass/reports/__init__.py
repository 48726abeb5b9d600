"""HTML pages and Matplotlib figures of results. No module here runs a model."""
