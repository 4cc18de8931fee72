"""What `allocator demo` shows: sample experiments, and simulated visitors to drive them."""
