"""Rows from a database: the connection, a query's result, and its snapshot under the root."""
