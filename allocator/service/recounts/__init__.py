"""Recounts of the journal: running them, waiting for them, and putting them beside the counters."""
