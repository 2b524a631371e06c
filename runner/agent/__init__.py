"""What identifies an agent, and what is logged so that it can be started again."""
