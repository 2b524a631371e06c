"""What runs in the runner's own process: checks beforehand, and the supervision of trials."""
