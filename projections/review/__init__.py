"""Flags: the signs of cheating in what an agent did.

A path or URL that the instruction tells the agent to use is not flagged, and a task about git
history gets no `git_history` flag. For an imported trial, the first prompts stand in for the
instruction.

If the lab has the task, an output with nearly all of a solution or test file is flagged, whatever
the command. Lines that the agent wrote first, or that its instruction or environment has, do not
count. Hidden files are never compared. An imported trial is judged by its commands alone.

"Got anything" comes from the command's output. It is unknown if the output does not show it, or if
a flagged commit may be an earlier one.

The rules miss a path that a program computes, an encrypted solution, a fix copied from a fresh
clone, a model that a command calls by itself, and whatever a harness does outside its transcript,
except uploads. As in Harbor, a program that the agent leaves running can change the result while
the verifier runs.
"""
