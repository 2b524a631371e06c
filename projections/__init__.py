"""Tables and reports, derived from the log."""
