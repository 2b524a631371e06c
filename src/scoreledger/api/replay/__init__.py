"""Runs finished episodes again from their recorded model calls, for an audit or a regrade.

An audit that you stop continues, with the same sample, when you repeat the command. Its images stay
in `~/.cache/scoreledger/audits`, which you may delete. A replay that diverges twice is `diverged`
even if its reward matches, because the replies may quote an answer that only the publisher's
sandbox had.

An episode is `not recomputed` if:

- A call or a task's file is redacted or withheld, the image does not build, or the logged version
  of the agent cannot be installed.
- A stranger's agent needs files that are not on the log, such as skills.
- It is a fork of a snapshot, or a stream's step whose earlier steps cannot be replayed.
- Its reward differs, but the replay could be the cause. That is so if the verifier was denied the
  network, the kind of sandbox differs, a limit stopped the agent's last command, or a crash after
  the last call had lowered the logged reward.

To regrade a task with no scorer, scoreledger runs a separate verifier on the trial's artifacts, if
the task has one. Otherwise it accepts a pass of the new verifier on the last snapshot, if the old
one gives the old reward there. Failing that, it replays the episode. If it cannot, the result on
the snapshot stands, or the old grade if the old verifier disagreed there.
"""
