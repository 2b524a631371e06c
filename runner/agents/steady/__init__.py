"""The built-in agent. Start with loop.py: all that it knows is a fold of its own events."""
