"""Trees: a folder as blobs. Snapshots and tasks are stored this way."""
