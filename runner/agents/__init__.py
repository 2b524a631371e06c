"""What identifies an agent, what it is given, and the built-in agent."""
