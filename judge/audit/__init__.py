"""Scores logged submissions again, and compares that with what the judge signed."""
