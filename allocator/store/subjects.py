"""Reads and writes of subjects' records, many in one script call."""

from bisect import bisect
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import accumulate, product
from typing import Any, TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from allocator.counts.rules import CLOCK_SKEW, REFUND_TOLERANCE
from allocator.model.errors import Unavailable
from allocator.store import keys
from allocator.store.codec import (
    DELAY_GROUP,
    ID_BYTES,
    MISSED_GROUP,
    MISSED_REASONS,
    OPEN_IDS,
    TOKEN_IDS,
    Record,
    RunCodec,
    milliseconds,
)
from allocator.store.journal_rows import FOR_JOURNAL, NO_ROWS, Journalling, Row, subject_of
from allocator.store.keys import SHARDS, shard_of, split_handle
from allocator.store.operations import (
    Enrolment,
    Miss,
    Occurrence,
    Operation,
    Packed,
    Removal,
    Unheard,
    pack_enrolments,
    pack_misses,
    pack_occurrences,
    pack_removals,
)
from allocator.store.redis.clock import Clock
from allocator.store.redis.connection import Connection, ScriptCall, is_full
from allocator.store.redis.scripts import COUNTING, Script

# Replies of assign.lua besides a cell, and of events.lua.
ENROLLED, ABSENT, TAKEN = -1, -2, -3
UNMATCHED, DUPLICATE, COUNTED = 0, 1, 2

_FOR_ASSIGN = {"ENROLLED": ENROLLED, "ABSENT": ABSENT, "TAKEN": TAKEN, **FOR_JOURNAL}
_FOR_EVENTS = {
    "UNMATCHED": UNMATCHED,
    "DUPLICATE": DUPLICATE,
    "COUNTED": COUNTED,
    "CLOCK_SKEW": milliseconds(CLOCK_SKEW),
    "REFUND_TOLERANCE": REFUND_TOLERANCE,
    "ID_BYTES": ID_BYTES,
    "TOKEN_IDS": TOKEN_IDS,
    "OPEN_IDS": OPEN_IDS,
    "DELAY_GROUP": DELAY_GROUP,
    "MISSED_GROUP": MISSED_GROUP,
    **FOR_JOURNAL,
    **{reason.upper(): slot for slot, reason in enumerate(MISSED_REASONS, 1)},
}
ASSIGN = Script(*COUNTING, "journal", "assign", constants=_FOR_ASSIGN)
FIND = Script(*COUNTING, "journal", "assign", constants=_FOR_ASSIGN, flags="no-writes", confirmed=True)
EVENTS = Script(*COUNTING, "tallies", "event_ids", "refunds", "journal", "events", constants=_FOR_EVENTS)
NOT_ENROLLED = Script(*COUNTING, "tallies", "not_enrolled", constants=_FOR_EVENTS)
ERASE = Script(*COUNTING, "journal", "erase", constants=FOR_JOURNAL, flags="allow-oom")
READ_HASHES = Script("read_hashes", flags="no-writes")

ERASED_COUNTERS = 300  # that one call may move
SCAN_RECORDS = 1000
SCAN_BUCKETS = 512


class Stale(Exception):
    """Nothing ran, because the shard has seen a later version of the experiments than the caller has."""

    def __init__(self, version: int) -> None:
        self.version = version


# Bytes are the other handles of a linked subject that has no record of its own. A failure is a reply too,
# because in a cluster it concerns only the operations of one shard.
Reply = int | bytes | Stale | Unavailable
Op = TypeVar("Op", bound=Operation | Unheard)


def _replies(answer: list[Any] | int | Unavailable, size: int) -> list[Reply]:
    if isinstance(answer, list):
        return answer
    return [Stale(answer) if isinstance(answer, int) else answer] * size


class Subjects:
    def __init__(self, redis: Connection, clock: Clock) -> None:
        self._redis, self._clock = redis, clock

    async def assign(
        self, version: int, enrolments: Sequence[Enrolment], journal: Journalling | None = None
    ) -> list[Reply]:
        """Where Redis is full, only the subjects that need a new record fail."""
        try:
            replies = await self._apply(ASSIGN, pack_enrolments, version, enrolments, journal)
        except Unavailable as error:
            if not is_full(error):
                raise
            replies = [error] * len(enrolments)
        if Unavailable not in map(type, replies):
            return replies
        refused = [at for at, one in enumerate(replies) if isinstance(one, Unavailable) and is_full(one)]
        looks = [replace(enrolments[at], place=b"", covariates=b"", row=None) for at in refused]
        found = await self._apply(FIND, pack_enrolments, version, looks) if looks else []
        for at, reply in zip(refused, found, strict=True):
            if reply != ABSENT or not enrolments[at].place:
                replies[at] = reply
        return replies

    async def find(self, version: int, wanted: Sequence[tuple[RunCodec, bytes]]) -> list[int | Unavailable]:
        """The cell of each handle's own record, or ABSENT. Raises `Stale`."""
        looks = [Enrolment(codec, handle) for codec, handle in wanted]
        replies = await self._apply(FIND, pack_enrolments, version, looks)
        for reply in replies:
            if isinstance(reply, Stale):
                raise reply
        return [reply for reply in replies if isinstance(reply, int | Unavailable)]

    async def count(
        self, version: int, occurrences: Sequence[Occurrence | Unheard], journal: Journalling | None = None
    ) -> list[Reply]:
        return await self._apply(EVENTS, pack_occurrences, version, occurrences, journal)

    async def count_not_enrolled(self, version: int, shard: int, misses: Sequence[Miss]) -> None:
        """Counters add up over shards, so any will do. Raises `Stale`."""
        shard = shard if await self._redis.clustered() else 0
        names, arguments = self._script_call(pack_misses(misses), version, shard)
        if isinstance(answer := await self._redis.run(NOT_ENROLLED, names, *arguments), int):
            raise Stale(answer)

    async def erase(
        self, version: int, codecs: Sequence[RunCodec], handle: bytes, journal: Journalling | None = None
    ) -> None:
        """Take a handle out of these runs, in as many short calls as it takes. Raises `Stale`.

        Each call tells the journal, which may have the subject even if there is no run.
        """
        shard = shard_of(handle) if await self._redis.clustered() else 0
        left = [
            Removal(codec, handle, codec.counters, bucket=bucket)
            for codec in codecs
            for bucket in codec.buckets_of(split_handle(handle)[1])
        ]
        while True:
            size = max(1, bisect(list(accumulate(one.counters for one in left)), ERASED_COUNTERS))
            packed = replace(pack_removals(left[:size]), rows=[Row(subject_of(handle))])
            names, arguments = self._script_call(packed, version, shard, journal)
            if isinstance(replies := await self._redis.run(ERASE, names, *arguments), int):
                raise Stale(replies)
            left[:size] = [
                replace(removal, cursor=cursor)
                for removal, cursor in zip(left[:size], replies, strict=True)
                if isinstance(cursor, bytes)
            ]
            if not left:
                return

    async def _apply(
        self,
        script: Script,
        pack: Callable[[Sequence[Op]], Packed],
        version: int,
        operations: Sequence[Op],
        journal: Journalling | None = None,
    ) -> list[Reply]:
        """Run the operations in one call or, in a cluster, in one call a shard."""
        if not await self._redis.clustered():
            # Counters add up over shards, so one call can keep all of its own in the first.
            names, arguments = self._script_call(pack(operations), version, 0, journal)
            return _replies(await self._redis.run(script, names, *arguments), len(operations))

        by_shard: dict[int, list[int]] = {}
        for index, operation in enumerate(operations):
            by_shard.setdefault(shard_of(operation.handle), []).append(index)
        calls = [
            self._script_call(pack([operations[index] for index in indexes]), version, shard, journal)
            for shard, indexes in by_shard.items()
        ]
        answers = await self._redis.run_all(script, calls)
        replies: list[Reply] = [ABSENT] * len(operations)
        for indexes, answer in zip(by_shard.values(), answers, strict=True):
            for index, reply in zip(indexes, _replies(answer, len(indexes)), strict=True):
                replies[index] = reply
        return replies

    def _script_call(
        self, packed: Packed, version: int, shard: int, journal: Journalling | None = None
    ) -> ScriptCall:
        """The KEYS and ARGV that counters.lua and journal.lua take."""
        names = [keys.VERSIONS[shard], keys.PROGRESS[shard]]
        for codec in packed.runs:
            names += (codec.keys.counters[shard], codec.keys.written[shard])
        runs = msgpack.encode(
            [codec.described if packed.moves_metrics else codec.without_metrics for codec in packed.runs]
        )
        now = milliseconds(self._clock.now()) if self._clock.known else b""
        names += packed.keys
        if not journal or not packed.rows:
            return names, (version, runs, packed.operations, now, *NO_ROWS)
        names.append(keys.JOURNAL[shard])
        return names, (version, runs, packed.operations, now, *journal.arguments(packed.rows))

    async def scan(self, codec: RunCodec) -> AsyncIterator[list[Record]]:
        """Every record of a run, in slices that each hold Redis for a millisecond or two.

        The newest tier comes first, so a subject that is erased and comes back meanwhile is not met twice.
        """
        for tier, shard in product(codec.tiers, range(SHARDS)):
            buckets, size = tier[shard::SHARDS], 1
            while buckets:
                part, buckets = buckets[:size], buckets[size:]
                hashes = await self._redis.run(READ_HASHES, [codec.record_key(bucket) for bucket in part])
                records = [
                    codec.read(bucket, field, record)
                    for bucket, flat in zip(part, hashes, strict=True)
                    for field, record in zip(flat[::2], flat[1::2], strict=True)
                ]
                # A tier fills evenly, so one slice tells how many the next can take.
                size = max(1, min(SCAN_BUCKETS, SCAN_RECORDS * len(part) // (len(records) + 4)))
                yield records
