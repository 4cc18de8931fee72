"""Webhook messages that wait for delivery. They are put here by the write that records their cause."""

from allocator.store import keys
from allocator.store.redis.connection import Connection
from allocator.store.redis.scripts import Script

CLAIM = Script("outbox_claim", flags="allow-oom")
SETTLE = Script("outbox_settle", flags="allow-oom")

KEYS = [keys.OUTBOX, keys.OUTBOX_DUE]


class WebhookQueue:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def claim(self, now: float, until: float, most: int) -> dict[str, bytes]:
        """Messages that are due, by id. Unless settled, they fall due again at `until`."""
        return {
            name.decode(): message for name, message in await self._redis.run(CLAIM, KEYS, now, until, most)
        }

    async def postpone(self, name: str, message: bytes, until: float) -> None:
        await self._redis.run(SETTLE, KEYS, name, message, until)

    async def remove(self, name: str) -> None:
        await self._redis.run(SETTLE, KEYS, name)
