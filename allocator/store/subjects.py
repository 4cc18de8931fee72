"""Reads and writes of subjects' records, many in one script call."""

from bisect import bisect
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

from msgspec import msgpack

from allocator.model.errors import Unavailable
from allocator.store import keys
from allocator.store.codec import Record, RunCodec, milliseconds
from allocator.store.keys import SHARDS, split_handle
from allocator.store.operations import (
    Call,
    Enrolment,
    Miss,
    Occurrence,
    enrolments,
    erasures,
    misses,
    occurrences,
)
from allocator.store.redis.clock import Clock
from allocator.store.redis.connection import Connection, ScriptCall, is_full
from allocator.store.redis.scripts import Script

ASSIGN = Script("counters", "moments", "assign")
FIND = Script("counters", "moments", "assign", flags="no-writes", confirmed=True)
EVENTS = Script("counters", "moments", "tallies", "event_ids", "refunds", "events")
NOT_ENROLLED = Script("counters", "tallies", "not_enrolled")
ERASE = Script("counters", "moments", "erase", flags="allow-oom")
READ_HASHES = Script("read_hashes", flags="no-writes")

# Replies of assign.lua besides a cell, and of events.lua.
ENROLLED, ABSENT, TAKEN = -1, -2, -3
UNMATCHED, DUPLICATE, COUNTED = 0, 1, 2

ERASED_COUNTERS = 300  # that one call may move
SCAN_RECORDS = 1000
SCAN_BUCKETS = 512


class Stale(NamedTuple):
    """The reply to an operation that did not run, because its shard has seen a later configuration."""

    version: int


# Bytes are the other handles of a linked subject that has no record of its own.
Reply = int | bytes | Stale


def _whole(replies: list[Reply | Unavailable]) -> list[Reply]:
    for reply in replies:
        if isinstance(reply, Unavailable):
            raise reply
    return cast(list[Reply], replies)


def _replies(answer: list[Any] | int | Unavailable, size: int) -> list[Reply | Unavailable]:
    if isinstance(answer, list):
        return answer
    return [Stale(answer) if isinstance(answer, int) else answer] * size


class Subjects:
    def __init__(self, redis: Connection, clock: Clock) -> None:
        self._redis, self._clock = redis, clock

    def _addressed(self, call: Call, version: int, shard: int) -> ScriptCall:
        names = [keys.VERSIONS[shard], keys.PROGRESS[shard]]
        for codec in call.runs:
            names += (codec.keys.counters[shard], codec.keys.written[shard])
        runs = msgpack.encode([codec.described for codec in call.runs])
        now = milliseconds(self._clock.now()) if self._clock.known else b""
        return names + call.keys, (version, runs, call.packed, now)

    async def assign(self, version: int, operations: Sequence[Enrolment]) -> list[Reply | Unavailable]:
        """In a cluster, a shard that is away fails its own operations only."""
        try:
            replies = await self._apply(ASSIGN, enrolments, version, operations)
        except Unavailable as error:
            if not is_full(error):
                raise
            replies = [error] * len(operations)
        if Unavailable in map(type, replies):
            await self._answer_without_writing(version, operations, replies)
        return replies

    async def _answer_without_writing(
        self, version: int, operations: Sequence[Enrolment], replies: list[Reply | Unavailable]
    ) -> None:
        """Where Redis is full, replace each failure with a reply, unless the subject needs a new record."""
        refused = [
            at for at, reply in enumerate(replies) if isinstance(reply, Unavailable) and is_full(reply)
        ]
        looks = [
            (codec, handle, b"", b"", follow, rivals)
            for codec, handle, _, _, follow, rivals in (operations[at] for at in refused)
        ]
        found = await self._apply(FIND, enrolments, version, looks) if looks else []
        for at, reply in zip(refused, found, strict=True):
            place = operations[at][2]
            if reply != ABSENT or not place:
                replies[at] = reply

    async def find(self, version: int, wanted: Sequence[tuple[RunCodec, bytes]]) -> list[Reply | Unavailable]:
        """The cell of each subject's own record, or ABSENT."""
        operations = [(codec, handle, b"", b"", False, ()) for codec, handle in wanted]
        return await self._apply(FIND, enrolments, version, operations)

    async def count(self, version: int, operations: Sequence[Occurrence]) -> list[Reply | Unavailable]:
        return await self._apply(EVENTS, occurrences, version, operations)

    async def count_not_enrolled(self, version: int, shard: int, operations: Sequence[Miss]) -> Stale | None:
        """Counters add up over shards, so any will do."""
        shard = shard if await self._redis.clustered() else 0
        names, arguments = self._addressed(misses(operations), version, shard)
        answer = await self._redis.run(NOT_ENROLLED, names, *arguments)
        return Stale(answer) if isinstance(answer, int) else None

    async def erase(self, version: int, wanted: Sequence[tuple[RunCodec, bytes]]) -> list[Stale]:
        """In as many short calls as it takes. Returns nothing, or why it must be begun again."""
        left = [(codec, handle, b"0") for codec, handle in wanted]
        while left:
            size = max(1, bisect(list(accumulate(codec.counters for codec, *_ in left)), ERASED_COUNTERS))
            replies = _whole(await self._apply(ERASE, erasures, version, left[:size]))
            if stale := [reply for reply in replies if isinstance(reply, Stale)]:
                return stale
            left[:size] = [
                (codec, handle, cursor)
                for (codec, handle, _), cursor in zip(left[:size], replies, strict=True)
                if isinstance(cursor, bytes)
            ]
        return []

    async def _apply(
        self, script: Script, build: Callable[[Any], Call], version: int, operations: Sequence[Any]
    ) -> list[Reply | Unavailable]:
        if not await self._redis.clustered():
            # Counters add up over shards, so one call can keep all of its own in the first.
            names, arguments = self._addressed(build(operations), version, 0)
            return _replies(await self._redis.run(script, names, *arguments), len(operations))

        by_shard: dict[int, list[int]] = {}
        for index, operation in enumerate(operations):
            by_shard.setdefault(split_handle(operation[1])[1] % SHARDS, []).append(index)

        calls = [
            self._addressed(build([operations[index] for index in indexes]), version, shard)
            for shard, indexes in by_shard.items()
        ]
        answers = await self._redis.run_all(script, calls)
        replies: list[Reply | Unavailable] = [ABSENT] * len(operations)
        for indexes, answer in zip(by_shard.values(), answers, strict=True):
            for index, reply in zip(indexes, _replies(answer, len(indexes)), strict=True):
                replies[index] = reply
        return replies

    async def scan(self, codec: RunCodec) -> AsyncIterator[list[Record]]:
        """Every record of a run, in slices that each hold Redis for a millisecond or two."""
        size = 1
        for shard in range(SHARDS):
            buckets = range(shard, codec.buckets, SHARDS)
            while buckets:
                part, buckets = buckets[:size], buckets[size:]
                hashes = await self._redis.run(READ_HASHES, [codec.record_key(bucket) for bucket in part])
                records = [
                    codec.read(bucket, field, record)
                    for bucket, flat in zip(part, hashes, strict=True)
                    for field, record in zip(flat[::2], flat[1::2], strict=True)
                ]
                # Buckets fill evenly, so one slice tells how many the next can take.
                size = max(1, min(SCAN_BUCKETS, SCAN_RECORDS * len(part) // (len(records) + 4)))
                yield records
