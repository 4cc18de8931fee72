"""A copy of a run's counters that is kept current by reading only what changed."""

import asyncio
from collections.abc import Sequence
from math import inf
from time import monotonic

import numpy as np
from msgspec import msgpack

from allocator.model.moments import Floats
from allocator.store import keys, twofold
from allocator.store.connection import Connection
from allocator.store.layout import Sum
from allocator.store.scripts import Script
from allocator.store.shards import groups_of

READ = Script("read_counters", flags="no-writes")

PAGE = 1000
NAME_BYTES = 6
# A backup restored over the same run may have more writes than were read. The mix lasts at most this long.
LIFETIME = 30.0


class Counters:
    def __init__(self, redis: Connection, run_id: str) -> None:
        self._redis, self._id, self._keys = redis, run_id, keys.RunKeys(run_id)
        self._lineages: list[str | None] = []
        self._reset()

    def _reset(self) -> None:
        self._born = monotonic()
        self._marks = [0] * keys.SHARDS
        self._rows: dict[bytes, int] = {}
        self._tables: dict[int, Floats] = {}  # by shard: [row, 2 × sum]

    async def pull(self) -> bool:
        """Take in every write acknowledged so far. Returns whether anything may have changed."""
        expired = monotonic() - self._born > LIFETIME
        if expired:
            self._reset()
        before = self._marks.copy()
        groups = await groups_of(self._redis)
        # Every page must be in, or have failed, before the next pull may start.
        outcomes = await asyncio.gather(*map(self._pull_group, groups), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                self._reset()
                raise outcome
        # A failover or a crash takes back writes that were never acknowledged, and their numbers are reused.
        lineages, self._lineages = self._lineages, [self._redis.lineage(key) for key in keys.PROGRESS]
        if not all(outcomes) or (any(before) and lineages != self._lineages):
            self._reset()
            await self.pull()
            return True
        return expired or self._marks != before

    async def _pull_group(self, shards: Sequence[int]) -> bool:
        """False if Redis has fewer writes than were read from it."""
        kinds = (keys.PROGRESS, self._keys.written, self._keys.counters)
        names = [kind[shard] for shard in shards for kind in kinds]
        page, behind = PAGE, inf
        while True:
            pages = await self._redis.run(
                READ, names, self._id, page, *(self._marks[shard] for shard in shards)
            )
            for shard, (writes, mark, size, counters, values) in zip(shards, pages, strict=True):
                if writes < mark:
                    return False
                self._marks[shard] = mark
                if size:
                    self._keep(shard, counters, msgpack.decode(b"\xdd" + size.to_bytes(4) + values))
            # Only a call that leaves nothing unread makes the copy a snapshot of one moment.
            was, behind = behind, sum(writes - mark for writes, mark, *_ in pages)
            if not behind:
                return True
            if behind >= was:  # counters are being written faster than they are read
                page *= 2

    def _keep(self, shard: int, names: bytes, values: list[list[float]]) -> None:
        known = self._rows
        rows = [
            known.setdefault(names[at : at + NAME_BYTES], len(known))
            for at in range(0, len(names), NAME_BYTES)
        ]
        table = self._tables.get(shard, np.zeros((0, 2 * len(Sum))))
        if len(table) < len(known):
            table = self._tables[shard] = np.pad(table, ((0, len(known) * 5 // 4 - len(table)), (0, 0)))
        for row, sums in zip(rows, values, strict=True):
            table[row, : len(sums)] = sums

    def totals(self) -> tuple[np.typing.NDArray[np.uint8], Floats]:
        """The counters' names [counter, byte], and their sums over all shards [counter, sum, high or low]."""
        names = np.frombuffer(b"".join(self._rows), np.uint8).reshape(-1, NAME_BYTES)
        sums, latest = np.zeros((len(names), len(Sum), 2)), np.zeros(len(names))
        for index, table in enumerate(self._tables.values()):
            part = table[: len(names)].reshape(-1, len(Sum), 2)
            sums[: len(part)] = twofold.add(sums[: len(part)], part) if index else part
            latest[: len(part)] = np.maximum(latest[: len(part)], part[:, 1, 0])
        # The last enrolment is the one figure that is a maximum.
        enrolment = names[:, -1] == 0
        sums[enrolment, 1, 0] = latest[enrolment]
        return names, sums
