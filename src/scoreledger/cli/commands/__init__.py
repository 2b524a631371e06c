"""The commands. Each parses its options, calls the API and prints the result."""
