"""The built-in agent. Start reading at loop.py: its whole state is a fold of its own events.

steady runs on the host and calls its model through LiteLLM, so tasks with no network work. The
model must support tool calls, and the image needs `bash` and the core utilities. Models with
`claude` in their name get prompt caching, except at resellers where LiteLLM drops it.

Its tools are `run_command`, `run_code` (Python or JavaScript), `read_file`, `write_file`, `submit`
and `finish`. Each step of a task gets a new conversation and its own `max_steps`, unless Harbor's
`resume_trajectory` is set.

When its retries run out, the cause is `provider`. But truncated or refused replies and a full
context count as the agent's failure. Its own waits for a retry are charged to its time.

Under plain Harbor, use `-a scoreledger:SteadyAgent`. It then cannot submit or resume.
"""
