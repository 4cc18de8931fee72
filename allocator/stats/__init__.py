"""Numpy and scipy functions on arrays. NaN stands for a number that is undefined."""
