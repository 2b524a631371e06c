"""Finding a task's folder, reading it and putting it on the log."""
