"""A reader's copy of the counters is right, whatever happens between two of its pages or pulls."""

import asyncio
import shutil

from msgspec import msgpack

from allocator.store import keys
from allocator.store.counters import Counters
from allocator.store.redis.connection import Connection

RUN = keys.RunKeys("1")


def write(redis, numbers, amount):
    """As counters.lua does, in the first shard."""
    names = [number.to_bytes(3) + b"\0\0\1" for number in numbers]
    last = redis.client.hincrby(keys.PROGRESS[0], "1", len(names))
    redis.client.hset(RUN.counters[0], mapping=dict.fromkeys(names, msgpack.encode([amount, 0])))
    redis.client.zadd(RUN.written[0], {name: last - index for index, name in enumerate(names)})


def total(counters):
    return counters.totals(1)[1][:, 0, 0].sum()


def test_a_reader_catches_up_with_writes_that_outrun_its_pages(start_redis):
    redis, size, calls = start_redis(), 9000, []

    class Outrun(Connection):
        async def run(self, *arguments):
            calls.append(1)
            assert len(calls) < 20
            write(redis, range(size), len(calls))
            return await super().run(*arguments)

    async def read():
        connection = Outrun(redis.url)
        counters = Counters(connection, "1")
        await counters.pull()
        await connection.close()
        return total(counters)

    assert asyncio.run(read()) == size * len(calls)


def test_writes_that_were_taken_back_leave_no_trace_though_their_numbers_are_reused(start_redis, tmp_path):
    redis = start_redis()
    folder = redis.folder / "appendonlydir"

    async def read():
        connection = Connection(redis.url)
        counters = Counters(connection, "1")
        write(redis, [1], 1)
        shutil.copytree(folder, tmp_path / "earlier")
        write(redis, [2], 10)
        await counters.pull()
        before = total(counters)

        redis.kill()
        shutil.copytree(tmp_path / "earlier", folder, dirs_exist_ok=True)
        await asyncio.to_thread(redis.start)
        write(redis, [3], 100)
        await counters.pull()
        await connection.close()
        return before, total(counters)

    assert asyncio.run(read()) == (11, 101)
