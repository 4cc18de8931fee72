"""The statistics of each kind of metric, one `Estimator` a file, and what they share. Start at kinds.py."""
