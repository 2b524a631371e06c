"""Workers, and the sweeps that are left to them."""
