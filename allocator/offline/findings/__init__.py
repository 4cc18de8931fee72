"""From a `Study` to its status and its fixed-horizon tests."""
