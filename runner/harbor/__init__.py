"""Runs an episode as a Harbor trial. host/ is the runner's side, and trial/ the trial's process."""
