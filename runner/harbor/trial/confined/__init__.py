"""Runs a stranger's agent class in a sandbox of its own, apart from the trial that grades it.

Even Harbor's own agents read files and fill templates as their settings say. So a bundle's agent
class is loaded only in a bubblewrap sandbox, with no network and none of your files or the task's.
A replay of a bundle therefore needs Linux.

Of the trial's settings, the replay uses only timeouts, CPU, memory, extra instructions, and
bubblewrap's `image` and `as_root`. Secrets become asterisks. An episode from Docker or a cloud is
replayed on Docker if you have an engine and give `--allow-network`, and otherwise on bubblewrap. A
Compose file is run only from your own `--task`. A lab that you trust is replayed as it ran, with
your variables.
"""
