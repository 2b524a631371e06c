"""The judge: the one process that holds the key, admits submissions and writes the log."""
