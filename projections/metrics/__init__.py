"""Metrics. Each is defined once, as a DuckDB macro in sql/, which its DataFrame function runs."""
