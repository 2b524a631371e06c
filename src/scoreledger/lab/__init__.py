"""Opens a lab, in a folder or at a URL: its services, its trusted keys, and its log."""

DEFAULT_LAB = "runs/cli"  # where no --lab is given
