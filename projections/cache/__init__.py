"""Tables kept as Parquet, up to a checkpoint. Deleting them changes no answer."""
