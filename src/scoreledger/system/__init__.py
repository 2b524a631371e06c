"""What scoreledger asks of the operating system: processes, locks, sandboxes, Docker."""
