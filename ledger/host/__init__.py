"""A lab in a folder: its files, and the processes that serve it while someone needs them."""

# Where commands look when no --lab is given.
DEFAULT_LAB = "runs/cli"
