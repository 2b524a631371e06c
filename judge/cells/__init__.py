"""Where a scorer's process runs: as the user, or in a sandbox whenever the agent was in one."""
