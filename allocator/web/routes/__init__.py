"""Litestar routes. Each module lists its handlers in `routes`, and the app finds them."""
