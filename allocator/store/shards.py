"""What is done to all shards at once."""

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

PROGRESS_RUNS = 500
SWEEP_BUCKETS = 4096
FREED_A_CALL = 1024  # keys, which hold Redis for a millisecond or two


class Progress(NamedTuple):
    writes: int
    subjects: int


async def groups_of(redis: Connection) -> list[Sequence[int]]:
    """The shards that one script call may touch together."""
    return [[shard] for shard in range(SHARDS)] if await redis.clustered() else [range(SHARDS)]


class Shards:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def _everywhere(self, script: Script, names: list[bytes], *arguments: Argument) -> list[Any]:
        groups = [[names[shard] for shard in group] for group in await groups_of(self._redis)]
        return await asyncio.gather(*(self._redis.run(script, group, *arguments) for group in groups))

    async def fence(self, version: int, shards: Collection[int] = range(SHARDS)) -> None:
        """Once this returns, nothing is counted on these shards by a configuration older than `version`."""
        groups = [group for group in await groups_of(self._redis) if any(shard in shards for shard in group)]
        names = [[keys.VERSIONS[shard] for shard in group] for group in groups]
        await asyncio.gather(*(self._redis.run(FENCE, group, version) for group in names))

    async def progress(self, run_ids: Sequence[str]) -> dict[str, Progress]:
        found: dict[str, Progress] = {}
        for start in range(0, len(run_ids), PROGRESS_RUNS):
            part = run_ids[start : start + PROGRESS_RUNS]
            fields = [field for run_id in part for field in (run_id, f"{run_id}n")]
            shards = chain.from_iterable(await self._everywhere(READ_HASHES, keys.PROGRESS, *fields))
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
            for start in range(0, len(names), FREED_A_CALL):
                await self._redis.call(names[0], "UNLINK", *names[start : start + FREED_A_CALL], writes=True)

        await asyncio.gather(*map(free, await groups_of(self._redis)))
        await self._redis.run(SWEPT, [keys.GARBAGE], entry, rest)
        return rest
