"""Runs a task's scorer in a process of its own, in a sandbox whenever the agent was in one."""
