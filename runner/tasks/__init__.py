"""Finding, downloading and reading tasks."""
