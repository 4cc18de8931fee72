"""The `allocator` command."""
