"""A bundle: a log, or a proved part of one, as a single file."""
