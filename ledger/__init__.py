"""The signed log: its events, its proofs, the fold over it, and where it is stored."""
