"""Beat detection and wave boundaries."""
