"""Results to and from other tools: Harbor jobs, tide stores and Harbor's plugin interface."""
