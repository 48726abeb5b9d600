"""HTTP route handlers, and the HTML and SVG that they return."""
