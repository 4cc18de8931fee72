"""A child process for statistics. Threads share the GIL, so work done in a worker would delay assignments."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakSet

from allocator.model.errors import Unavailable
from allocator.service.logs import configure_logging
from allocator.store import topology

if TYPE_CHECKING:
    from allocator.service.reader import Reader

P = ParamSpec("P")
Result = TypeVar("Result")

LONGEST_QUEUE = 256

_pools: WeakSet[ProcessPoolExecutor] = WeakSet()


def _settle_in(niceness: int, members: dict[str, list[topology.Address]]) -> None:
    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(0)

    # A signal to the whole group must leave it working while its worker drains.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(niceness)
    configure_logging(None)
    topology.members.update(members)
    threading.Thread(target=end_with_parent, daemon=True).start()


@cache
def _desk(redis_url: str) -> tuple[asyncio.Runner, "Reader"]:
    # Imported here, so that only the child loads numpy and scipy.
    from allocator.service.catalog import Catalog
    from allocator.service.reader import Reader
    from allocator.store.store import Store

    return asyncio.Runner(), Reader(Catalog(Store(redis_url)))


def _work(redis_url: str, job: Callable[..., Any] | None, arguments: Any, options: Any) -> Any:
    runner, reader = _desk(redis_url)
    # The loop stands still between jobs. One turn of it notices the connections that Redis has closed.
    runner.run(asyncio.sleep(0))
    return job and runner.run(job(reader, *arguments, **options))


class Analyst:
    """Runs jobs one at a time. A job is a module-level coroutine function that takes a `Reader` first."""

    def __init__(self, redis_url: str, niceness: int = 0) -> None:
        self._redis_url, self._niceness = redis_url, niceness
        self._pool: ProcessPoolExecutor | None = None
        self._turn = asyncio.Lock()
        self._waiting = self._outages = 0

    def _started(self) -> ProcessPoolExecutor:
        if self._pool is None:
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(1, context, _settle_in, (self._niceness, topology.members))
            _pools.add(self._pool)
        return self._pool

    def warm_up(self) -> None:
        self._started().submit(_work, self._redis_url, None, (), {})

    async def run(
        self,
        job: Callable[Concatenate["Reader", P], Awaitable[Result]],
        *arguments: P.args,
        **options: P.kwargs,
    ) -> Result:
        if self._waiting >= LONGEST_QUEUE:
            raise Unavailable("the server is overloaded")
        self._waiting += 1
        outages = self._outages
        try:
            async with self._turn:
                if outages != self._outages:
                    raise Unavailable("Redis is unavailable")  # rather than wait out the same timeout again
                return await self._submit(job, arguments, options)  # type: ignore[no-any-return]
        finally:
            self._waiting -= 1

    async def _submit(self, job: Callable[..., Any], arguments: Any, options: Any) -> Any:
        work = partial(_work, self._redis_url, job, arguments, options)
        try:
            try:
                pending = self._started().submit(work)
            except BrokenExecutor:  # it died while it had nothing to do
                self._pool = None
                pending = self._started().submit(work)
            return await asyncio.wrap_future(pending)
        except BrokenExecutor:
            self._pool = None
            raise Unavailable("the statistics process ended, and is being started again") from None
        except Unavailable:
            self._outages += 1
            raise


def dismiss_analysts() -> None:
    """They only read, so there is nothing to wait for."""
    for child in multiprocessing.active_children():
        child.kill()
    for pool in list(_pools):
        pool.shutdown()  # frees its semaphores
