"""Builds the built-in tables from the log and its fold, and caches them."""
