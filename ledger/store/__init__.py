"""The log and its blobs on NATS JetStream."""
