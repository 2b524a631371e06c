"""State as a pure function of events. Nothing here reads a clock, a file or the network."""
