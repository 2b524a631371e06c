"""Runs one episode: its start or resume, its agent's HTTP API and its snapshots.

- **The runner is killed.** Its agents end, and their episodes show as `interrupted` within 4 s, or
  30 s in a lab at a URL. The clock is logged every 4 s, so a crash gives back little more than
  that, and never over 10 s.
- **The runner freezes.** After 4 s, another runner may take its episodes. The judge then refuses
  the first one.
- **A Harbor trial or its sandbox is killed.** The episode resumes at once.
- **The Docker engine stops, or the disk fills.** The run stops, and you can resume it.

A submission that was logged but not scored is scored on resume. If two commands want the same
episode, the second waits for the first one's result. `episodes.resumes` counts the resumes.
"""
