"""The SQLite database: schema migrations, and one module of queries per entity."""
