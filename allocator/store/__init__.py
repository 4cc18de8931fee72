"""Redis: keys, scripts and connections. It knows nothing of HTTP or statistics."""
