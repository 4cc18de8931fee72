"""Benchmarks. `python -m loadtest --help` lists the parts."""
