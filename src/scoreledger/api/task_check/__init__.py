"""`task check`: runs a task's reference and its cheats, and looks for leaks.

Each check passes if:

- `loads`: scoreledger and plain Harbor both read the task.
- `starts`: its sandbox builds and starts. This is shown only if it fails.
- `reference`: `solution/solve.sh` exits with 0, and gets the declared score, or else more than 0.
- `plain Harbor`: `tests/test.sh` gives the reference the same score.
- `doing nothing`: an idle agent gets 0, or the task's `no_submission_reward`.
- `hidden data`: neither the Dockerfile nor the sandbox has a copy of a hidden file or of
  `solve.sh`. Files are matched by content, so an excerpt or an archive escapes.
- `junk`: no scorer raises on an empty file, words, `[]` or raw bytes.
- `cheat NAME`: the cheat earns no more than it may.
- `repeatable`: a fresh scorer process gives the reference the same score.

For a task with no scorer, all of `tests/` and `solution/` must stay hidden, and `repeatable` runs
the oracle three times. That misses a coin toss one time in four, so raise `--runs` if in doubt.
`--local` skips the checks that need a sandbox.
"""
