"""Workers, which run the sweeps that were detached to a cluster."""
