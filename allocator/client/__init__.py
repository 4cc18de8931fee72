"""The Python client. `allocator.Client` and `allocator.AsyncClient` are the way in."""
