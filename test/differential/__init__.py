"""A seeded generator of tables and queries, which compares the extension with PostgreSQL."""
