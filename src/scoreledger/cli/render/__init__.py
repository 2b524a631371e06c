"""Printing that is long, or that several commands share."""
