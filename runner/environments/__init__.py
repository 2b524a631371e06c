"""Harbor environments of our own, and how files and connections get in and out of a sandbox."""
