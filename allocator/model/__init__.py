"""The values every other package shares. No I/O."""
