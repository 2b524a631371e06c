"""What identifies an agent, what it is given, and the built-in agent.

scoreledger finds a secret by its name or its shape. The names end in `KEY`, `TOKEN`, `SECRET`,
`PASSWORD`, `AUTH` or the like. The shapes are the rules of Kingfisher, which runs offline. Text is
never masked only for looking random. Your own secrets are those in your environment and settings.

| In | Your own secrets | Other secrets |
|---|---|---|
| Settings and commands | Logged as `${NAME}` | |
| Model requests, traces, trial folders, logs, diagnostics | Masked | Masked |
| Model replies, submissions, snapshots, a scorer's `reason` | Masked | Kept |
| A task's files | The run is refused | Kept |
| The agent's scripts | Only the hash is logged | The same |
| Tags and names | The run is refused | The same |

A resumed agent sees asterisks in its saved conversation and in `GET /events`. A snapshot that masks
a secret in the work folder is partial. The live files in the lab's `work/` are not masked. An
installed agent that bypasses the gateway has its key inside the sandbox, where the model can read
it.
"""
