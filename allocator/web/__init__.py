"""HTTP. It knows nothing of Redis keys or formulas."""
