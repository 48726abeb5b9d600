"""Reading delimited text, Excel and Parquet tables, and parsing their cells and columns."""
