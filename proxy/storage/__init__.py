"""The SQLite store, its migrations and stored images."""
