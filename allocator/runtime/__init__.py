"""Processes, sockets, settings, logs and the embedded Redis."""
