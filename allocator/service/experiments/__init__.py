"""Defining, changing and caching experiments."""
