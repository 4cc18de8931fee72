"""The loop that takes assignments and events to Redis until each has its answer.

Only what is known not to have run is sent again: what a shard refused because the worker's experiments were
out of date, and what needs another of a linked subject's ids. A write that may have run is never repeated.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from allocator.model.errors import Unavailable
from allocator.service.experiments.cache import ExperimentCache
from allocator.store.links import LinkedHandles, linked_handles
from allocator.store.subjects import ENROLLED, Op, Reply, Stale

# One call may move this many counters, which takes Redis a few milliseconds.
CALL_COUNTERS = 1000


class Job(Protocol):
    def settle(self, reply: int) -> bool:
        """Take in the script's reply to one of its operations. False if it needs another round trip."""

    def fail(self, error: Unavailable) -> None: ...


J = TypeVar("J", bound=Job)
T = TypeVar("T")


class Linked(Struct, Generic[J, Op]):
    """An operation that found no record, but other ids of its subject."""

    job: J
    operation: Op
    handles: LinkedHandles


class RoundTrip(ABC, Generic[J, Op]):
    """One call to Redis for as many jobs as fit. A subclass says what is sent."""

    def __init__(self, cache: ExperimentCache) -> None:
        self.cache = cache

    @abstractmethod
    def plan(self, job: J) -> Sequence[Op]:
        """The job's operations. They go in one call, so that all of them run or none does.

        The job keeps what was planned, since that is its answer unless the script's reply overrules it.
        """

    @abstractmethod
    async def send(self, version: int, operations: list[Op]) -> list[Reply]: ...

    @abstractmethod
    async def follow_links(self, linked: list[Linked[J, Op]]) -> list[J]:
        """Look for records under the subjects' other ids. Returns the jobs that need another round trip."""

    async def retry_unsent(self, unsent: list[J], version: int) -> list[J]:
        """An answer that needed no operation, such as "nothing listens", holds only for a current cache."""
        return unsent if self.cache.installation.version != version else []

    async def run(self, jobs: list[J]) -> list[J]:
        """Returns the jobs that need another round trip, in the order in which they are to go."""
        version, plan = self.cache.installation.version, self.plan
        operations: list[Op] = []
        sent, unsent, rest, counters = [], [], [], 0
        for index, job in enumerate(jobs):
            if counters >= CALL_COUNTERS:
                rest = jobs[index:]
                break
            planned = plan(job)
            if not planned:
                unsent.append(job)
            for operation in planned:
                operations.append(operation)
                sent.append(job)
                counters += operation.counters

        again: list[J] = []
        if operations:
            again = await self._settle(sent, operations, await self.send(version, operations))
        elif not await refresh_for(self.cache, unsent):  # nothing was sent, so no script checked our version
            return []
        if unsent:
            again += await self.retry_unsent(unsent, version)
        return again + rest

    async def _settle(self, jobs: list[J], operations: list[Op], replies: list[Reply]) -> list[J]:
        again: list[J] = []
        linked, stale = [], None
        for job, operation, reply in zip(jobs, operations, replies, strict=True):
            if isinstance(reply, int):
                # A subject that was enrolled already has the answer that was planned for it.
                if reply != ENROLLED and not job.settle(reply):
                    again.append(job)
            elif isinstance(reply, Stale):
                stale = reply
                if not again or again[-1] is not job:  # once, however many operations it has
                    again.append(job)
            elif isinstance(reply, Unavailable):
                job.fail(reply)
            else:
                linked.append(Linked(job, operation, linked_handles(reply)))
        if stale:
            await self.cache.catch_up(stale.version)
        if linked:
            again += await self.follow_links(linked)
        return again


async def finish(jobs: list[J], round_trip: Callable[[], RoundTrip[J, Op]]) -> None:
    """Returns once each job holds its answer."""
    while jobs:
        jobs = await round_trip().run(jobs)


async def refresh_for(cache: ExperimentCache, jobs: Sequence[Job]) -> bool:
    """Whether it worked. Only these jobs fail with it: the experiments' node may be the only one away."""
    try:
        await cache.refresh()
    except Unavailable as error:
        for job in jobs:
            job.fail(error)
        return False
    return True


async def retry_while_stale(cache: ExperimentCache, attempt: Callable[[], Awaitable[T]]) -> T:
    """For reads and erasures, which do no harm if they are begun again from the start."""
    while True:
        try:
            return await attempt()
        except Stale as stale:
            await cache.catch_up(stale.version)
