"""Which of many runs have a subject's record, or what a refund needs, in calls of about a millisecond."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from allocator.model.errors import Unavailable
from allocator.store import keys
from allocator.store.codec import RunCodec
from allocator.store.links import linked_handles
from allocator.store.redis.connection import Argument, Connection
from allocator.store.redis.scripts import Script
from allocator.store.subjects import Stale

LOOKUPS_A_CALL = 1000


class Sought(IntEnum):
    """What of a subject's a search looks for."""

    RECORD = 0
    BALANCE = 1  # a total above zero
    ORDER = 2
    REFUND = 3


SEARCH = Script("version", "search", constants={one.name: one.value for one in Sought}, flags="no-writes")


class Search(NamedTuple):
    handle: bytes
    codecs: Sequence[RunCodec]
    sought: Sought
    id: bytes  # the stored id of the order or refund
    metrics: Sequence[int]  # for each run, a bit for each metric that matters


@dataclass
class Hits:
    positions: list[int] = field(default_factory=list)  # in the search's `codecs`
    others: list[bytes] = field(default_factory=list)  # the handles linked to the subject
    failure: Unavailable | None = None


class _Part(NamedTuple):
    """As many of a search's runs, from `start` on, as fit in one call."""

    search: Search
    start: int
    hits: Hits

    @property
    def codecs(self) -> Sequence[RunCodec]:
        return self.search.codecs[self.start : self.start + LOOKUPS_A_CALL]

    def positions(self) -> list[int]:
        """For each bucket that is looked in, the position of its run in the search."""
        return [at for at, codec in enumerate(self.codecs, self.start) for _ in codec.tiers]


async def search_all(redis: Connection, version: int, searches: Sequence[Search]) -> list[Hits]:
    """In a cluster, a shard that is away fails its own searches only. Raises `Stale`."""
    found, shards = [Hits() for _ in searches], keys.SHARDS if await redis.clustered() else 1
    for parts in _rounds(searches, found):
        by_shard: dict[int, list[_Part]] = {}
        for part in parts:
            by_shard.setdefault(keys.shard_of(part.search.handle) % shards, []).append(part)
        answers = await redis.run_all(SEARCH, [_call(version, *group) for group in by_shard.items()])
        for own, answer in zip(by_shard.values(), answers, strict=True):
            if isinstance(answer, int):
                raise Stale(answer)
            if isinstance(answer, Unavailable):
                if shards == 1:
                    raise answer
                for part in own:
                    part.hits.failure = answer
                continue
            for part, (link, buckets) in zip(own, answer, strict=True):
                hits, positions = part.hits, part.positions() if buckets else []
                hits.positions += dict.fromkeys(positions[bucket] for bucket in buckets)
                hits.others = linked_handles(link).others if link else []
    return found


def _rounds(searches: Sequence[Search], found: list[Hits]) -> Iterator[list[_Part]]:
    parts: list[_Part] = []
    lookups = 0
    for search, hits in zip(searches, found, strict=True):
        for start in range(0, len(search.codecs), LOOKUPS_A_CALL):
            parts.append(_Part(search, start, hits))
            lookups += 1 + len(search.codecs) - start
            if lookups >= LOOKUPS_A_CALL:
                yield parts
                parts, lookups = [], 0
    if parts:
        yield parts


def _call(version: int, shard: int, parts: list[_Part]) -> tuple[list[bytes], list[Argument]]:
    names = [keys.VERSIONS[shard]]
    arguments: list[Argument] = [version]
    for part in parts:
        search = part.search
        subject, number = keys.split_handle(search.handle)
        keys_of = RunCodec.event_id_keys if search.id else RunCodec.record_keys
        buckets = [key for codec in part.codecs for key in keys_of(codec, number)]
        names += (keys.link_key(number), *buckets)
        details = b""
        if search.sought != Sought.RECORD:
            pairs = ((search.metrics[at], search.codecs[at]) for at in part.positions())
            details = b"".join(bits.to_bytes(4) + codec.state_at.to_bytes(1) for bits, codec in pairs)
        arguments += (subject + search.id, len(buckets), search.sought.value, details)
    return names, arguments
