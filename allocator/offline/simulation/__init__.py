"""Simulated experiments, run by the server's own policies, epochs and results."""
