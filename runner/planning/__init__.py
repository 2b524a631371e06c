"""From what a user asks for, or from the log, to a sweep's plan on the log."""
