"""Calls to Redis: connections, clusters, Sentinel, durability and the clock."""
