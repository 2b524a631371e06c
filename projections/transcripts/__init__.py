"""One form of transcript for every agent, from its model calls or from its own records.

An episode's transcript comes from the first of these that it has:

1. Its calls through the gateway, with the tools that ran at the provider. These are `observed`.
   Commands that only the agent's own record has are added at the end.
2. Its ATIF trajectory, with any continuations and subagents.
3. Its events `agent.start` (with `instruction`), `llm.end` (`message`), `tool.start` (`name`,
   `arguments`) and `tool.end` (`output`).

If a model has no tools, commands are read from its text: Terminus's keystrokes, and any block of
shell code that an output follows.
"""
