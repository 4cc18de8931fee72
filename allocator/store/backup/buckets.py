"""The bulk of a restore: the buckets of records, event ids and links, and the counting of the records."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Self

from msgspec import msgpack

from allocator.model.errors import Conflict
from allocator.store import keys
from allocator.store.backup.file import Row, RowKind
from allocator.store.codec import RunCodec
from allocator.store.redis.connection import Argument, Connection
from allocator.store.redis.scripts import COUNTING, Script

RESTORE = Script(*COUNTING, "restore")
WRITE_HASHES = Script("write_hashes")

KINDS = "records", "event_ids", "links"
ANY_VERSION = 2**53  # higher than any shard's, so that none refuses it
CALLS_AT_ONCE = 4  # so that Redis works while this process packs, and one fsync serves several
BYTES_A_CALL = 2**16  # of fields and values
BYTES_A_TURN = 2**12  # after which the calls under way get a turn, or Redis would wait while this packs
FIELDS_A_COMMAND = 2000  # Lua's stack holds 8,000 values
COUNTERS_A_CALL = 5000  # that the records of one call may move
RECORDS_A_COUNT = 200_000  # that are kept, to be counted by place


async def count(redis: Connection, codec: RunCodec, shard: int, operation: str, *flat: Argument) -> None:
    """See restore.lua."""
    names = [kind[shard] for kind in (keys.VERSIONS, keys.PROGRESS, codec.keys.counters, codec.keys.written)]
    runs, no_time = msgpack.encode([codec.described]), b""  # each record brings its own
    if not isinstance(await redis.run(RESTORE, names, ANY_VERSION, runs, operation, no_time, *flat), list):
        raise Conflict("Redis lost data during the restore: run it again")


class BucketWriter:
    """Fills empty buckets in few calls, of which several are under way at once.

    Records are counted by place, so only those that have a state go to Redis a second time.
    """

    def __init__(self, redis: Connection, check: Callable[[], Awaitable[None]]) -> None:
        """`check` is awaited before each write, and raises to stop it."""
        self._redis, self._check = redis, check
        self._under_way: deque[asyncio.Task[None]] = deque()
        self._begun: set[bytes] = set()  # every bucket's key so far
        self._codec: RunCodec | None = None  # All that is not sent yet is of this run and this shard.
        self._shard = 0
        self._names: list[bytes] = []  # the KEYS of the next write, its ARGV and their size
        self._arguments: list[Argument] = []
        self._size = 0
        self._uncounted: list[bytes] = []  # records

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        try:
            if not failure:
                await self._count()
                await self._settle()
        finally:  # After a failure, no write may be left to land in the next attempt.
            await asyncio.gather(*self._under_way, return_exceptions=True)

    async def add(self, kind: RowKind, codec: RunCodec | None, shard: int, rows: Iterable[Row]) -> None:
        """A record that comes twice is stored and counted once. Any other field keeps its last value."""
        if (codec, shard) != (self._codec, self._shard):
            await self._count()
            self._codec, self._shard = codec, shard
        key_of = keys.link_key if not codec else codec.record_key if kind == "records" else codec.event_id_key
        for bucket, same in groupby(rows, itemgetter(0)):
            key, fields = key_of(bucket), {field: value for _, field, value in same}
            if key in self._begun:
                await self._settle()
                if kind == "records":
                    for stored in await self._redis.call(key, "HKEYS", key):
                        fields.pop(stored, None)
            self._begun.add(key)
            pairs = chain.from_iterable(fields.items())
            while flat := list(islice(pairs, 2 * FIELDS_A_COMMAND)):
                self._names.append(key)
                self._arguments += [len(flat) // 2, *flat]
                before, self._size = self._size, self._size + len(b"".join(flat))
                if self._size // BYTES_A_TURN > before // BYTES_A_TURN:
                    await asyncio.sleep(0)
                if self._size >= BYTES_A_CALL:
                    await self._write()
            if kind == "records":
                self._uncounted += fields.values()
                if len(self._uncounted) >= RECORDS_A_COUNT:
                    await self._count()

    async def _write(self) -> None:
        if self._names:
            await self._begin(partial(self._redis.run, WRITE_HASHES, self._names, *self._arguments))
            self._names, self._arguments, self._size = [], [], 0

    async def _count(self) -> None:
        await self._write()
        records, self._uncounted = self._uncounted, []
        if not (codec := self._codec):
            return
        places = codec.by_place(records)
        operations: dict[str, list[tuple[Argument, ...]]] = {
            "subjects": [(codec.last_enrolled(same), len(same)) for same in places],
            "states": [(one,) for same in places for one in same if len(one) > codec.state_at],
        }
        shard = self._shard if await self._redis.clustered() else 0
        size = max(1, COUNTERS_A_CALL // codec.counters)
        for operation, items in operations.items():
            for at in range(0, len(items), size):
                flat = chain.from_iterable(items[at : at + size])
                await self._begin(partial(count, self._redis, codec, shard, operation, *flat))

    async def _begin(self, call: Callable[[], Awaitable[object]]) -> None:
        async def checked() -> None:
            await self._check()
            await call()

        if len(self._under_way) == CALLS_AT_ONCE:
            await self._under_way.popleft()
        self._under_way.append(asyncio.create_task(checked()))

    async def _settle(self) -> None:
        """Until all that was added is stored."""
        await self._write()
        while self._under_way:
            await self._under_way.popleft()
