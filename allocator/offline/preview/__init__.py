"""`allocator analyze FILE` alone: what its columns hold, and the likeliest command."""
