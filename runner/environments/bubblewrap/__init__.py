"""A Harbor environment for Linux machines with no container engine."""
