"""The SQLite store. It is the truth: what a client reads has been committed."""
