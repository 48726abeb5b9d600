"""Importers of published models, from files that the user downloads."""
