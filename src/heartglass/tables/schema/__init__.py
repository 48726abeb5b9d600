"""What a table's column names and values imply: types, valid ranges and identifiers."""
