"""Assignments, events and links, on their way to Redis in shared calls."""
