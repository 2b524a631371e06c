"""The model gateway: it forwards an agent's calls, and meters, limits and logs them.

- A Harbor agent that takes a base URL uses it, if it has an API key or a `base_url`.
- Your own `BaseAgent` must declare `MODEL_CONNECTION` and `capabilities.base_url`, and call what
  `self.model_connection` names.
- A `--command` with `--model` uses it, if that provider's key or base URL is in your environment or
  the agent's `env`. Its calls to other providers bypass it, and so does a command that sets the
  provider's variables itself.

`episodes.usage_evidence` says whether usage was `observed` or `reported`. The provider's id for
each request is logged, so that you can check a bill. A tool that runs at the provider, such as web
search, reaches the internet even from a task with no network.
"""
