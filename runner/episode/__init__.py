"""One episode at work: its start or resume, its agent's HTTP API and its snapshots."""
