"""Recipes that rebuild the bundled weights. They are not part of the wheel."""
