"""Writes what NATS servers need to hold a lab: addresses, certificates and roles."""
