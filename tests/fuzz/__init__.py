"""Fuzz targets for the parsers that read a stranger's bytes."""
