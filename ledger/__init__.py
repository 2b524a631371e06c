"""The signed log: its events, its proofs, the folds over it, and where it is stored."""
