"""Executors: the ways in which an agent can be run."""
