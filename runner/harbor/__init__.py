"""Runs episodes as Harbor trials, and exchanges results with Harbor."""
