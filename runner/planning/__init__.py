"""Turns a user's request, or what the log holds, into a sweep's plan.

Without a name, `run` calls its sweep `run`, and `Lab.run` calls it `python`. Runs with different
agents, tags or task names are different sweeps. Once a lab has several, each gets a longer name,
such as `run-circle-packing-1a2b3c4d`, and `run` means them all. Python calls with the same agent
and tags form one sweep, whatever their tasks.

Editing a task supersedes its old episodes. If you undo the edit and run again, they count again.
Editing an agent makes a different agent, with its own headline.
"""
