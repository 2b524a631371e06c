"""Why episodes did not succeed, whose fault it was, and what to mend first."""
