"""Review of transcripts: flags, a model's verdicts, and search."""
