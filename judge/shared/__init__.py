"""The judges of a lab at a URL: they share its seats, and queue its episodes for workers."""
