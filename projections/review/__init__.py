"""Flags: the signs of cheating in what an agent did."""
