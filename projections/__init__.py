"""Tables, metrics and reports, derived from the log. Start at database.py."""
