"""A lab in a folder: its files, and the processes that serve it while someone needs them."""

DEFAULT_LAB = "runs/cli"
