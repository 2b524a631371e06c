"""What runs in a child process, where Harbor loads the user's agent. Start with controller.py."""
