"""How a server is set up. Every process of one server gets the same value."""

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    redis_url: str
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    admin_token: str | None = None  # None: the one generated at first start
    server_token: str | None = None
    origins: tuple[str, ...] = ()  # empty: any
    allow_volatile_redis: bool = False
    demo: bool = False
