"""From counts, an experiment and a time to what a reader is told, wherever the counts came from."""
