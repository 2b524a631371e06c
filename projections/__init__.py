"""Tables and reports, derived from the log each time that they are read."""
