"""Brings the results of Harbor jobs and tide stores onto the log."""
