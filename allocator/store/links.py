"""Ids that are one subject. Each keeps a list of the others, in the order in which it met them."""

from allocator.model.subjects import HANDLE_BYTES
from allocator.store.connection import Connection
from allocator.store.keys import link_key, split_handle
from allocator.store.scripts import Script

LINK = Script("link")


def handles_in(others: bytes) -> list[bytes]:
    return [others[at : at + HANDLE_BYTES] for at in range(0, len(others), HANDLE_BYTES)]


class Links:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def others(self, handle: bytes) -> list[bytes]:
        field, number = split_handle(handle)
        key = link_key(number)
        return handles_in(await self._redis.call(key, "HGET", key, field) or b"")

    async def add(self, handle: bytes, others: list[bytes]) -> list[bytes]:
        field, number = split_handle(handle)
        return handles_in(await self._redis.run(LINK, [link_key(number)], field, *others))

    async def remove(self, handle: bytes) -> None:
        field, number = split_handle(handle)
        key = link_key(number)
        await self._redis.call(key, "HDEL", key, field, writes=True)
