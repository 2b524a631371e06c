"""`task check`: runs a task's reference and its cheats, and looks for leaks."""
