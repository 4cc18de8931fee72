"""What is done to all shards at once: raising their version, reading their progress, freeing their keys."""

import asyncio
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

from allocator.store import keys
from allocator.store.keys import SHARDS, RunKeys
from allocator.store.redis.connection import Argument, Connection
from allocator.store.redis.scripts import Script
from allocator.store.subjects import READ_HASHES

FENCE = Script("fence", flags="allow-oom")
SWEPT = Script("swept", flags="allow-oom")

ALL = range(SHARDS)
PROGRESS_RUNS = 500  # that one call asks about
SWEEP_BUCKETS = 4096  # in one slice
FREED_A_CALL = 1024  # keys, which hold Redis for a millisecond or two


class Progress(NamedTuple):
    writes: int
    subjects: int


async def groups_of(redis: Connection) -> list[Sequence[int]]:
    """The shards that one script call may touch together."""
    return [[shard] for shard in ALL] if await redis.clustered() else [ALL]


class Shards:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def _run_on(
        self, shards: Collection[int], script: Script, names: list[bytes], *arguments: Argument
    ) -> list[Any]:
        """`names` has a key for each shard. Returns a reply for each group that has any of `shards`."""
        groups = [group for group in await groups_of(self._redis) if any(shard in shards for shard in group)]
        calls = (self._redis.run(script, [names[shard] for shard in group], *arguments) for group in groups)
        return await asyncio.gather(*calls)

    async def fence(self, version: int, shards: Collection[int] = ALL) -> None:
        """Once this returns, nothing is counted on these shards by a configuration older than `version`."""
        await self._run_on(shards, FENCE, keys.VERSIONS, version)

    async def progress(self, run_ids: Sequence[str]) -> dict[str, Progress]:
        found: dict[str, Progress] = {}
        for start in range(0, len(run_ids), PROGRESS_RUNS):
            part = run_ids[start : start + PROGRESS_RUNS]
            fields = [field for run_id in part for field in (run_id, f"{run_id}n")]
            shards = chain.from_iterable(await self._run_on(ALL, READ_HASHES, keys.PROGRESS, *fields))
            totals = [sum(map(int, filter(None, column))) for column in zip(*shards, strict=True)]
            found |= dict(zip(part, map(Progress, totals[::2], totals[1::2]), strict=True))
        return found

    async def garbage(self) -> dict[str, int]:
        """What waits to be freed: "ID:subjects" or "ID:all", with the number of buckets left."""
        flat = await self._redis.call(keys.GARBAGE, "HGETALL", keys.GARBAGE)
        return {entry.decode(): int(left) for entry, left in zip(flat[::2], flat[1::2], strict=True)}

    async def sweep(self, entry: str, left: int) -> int:
        """Free one slice of buckets, from the last down, and say how many are left."""
        run_id, scope = entry.split(":")
        run, rest = RunKeys(run_id), max(0, left - SWEEP_BUCKETS)

        async def free(shards: Sequence[int]) -> None:
            names = []
            for shard in shards:
                buckets = range(rest + shard, left, SHARDS)
                names += [kind[shard] % bucket for kind in (run.records, run.event_ids) for bucket in buckets]
                if scope == "all" and not rest:
                    names += (run.counters[shard], run.written[shard])
                    progress = keys.PROGRESS[shard]
                    await self._redis.call(progress, "HDEL", progress, run_id, f"{run_id}n", writes=True)
            await self.unlink(names)

        await asyncio.gather(*map(free, await groups_of(self._redis)))
        if scope == "all" and not rest:
            await self.unlink([run.recount])
        await self._redis.run(SWEPT, [keys.GARBAGE], entry, rest)
        return rest

    async def unlink(self, names: Sequence[bytes]) -> None:
        """Free keys of one group of shards."""
        for start in range(0, len(names), FREED_A_CALL):
            await self._redis.call(names[0], "UNLINK", *names[start : start + FREED_A_CALL], writes=True)
