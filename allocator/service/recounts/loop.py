"""The recounter's process, which keeps every run's recount up to date. Only the one with the lease works.

It has two lanes, each a thread. One takes only what someone is waiting for, so that a long routine recount
never holds up an edit, an erasure or a verdict.
"""

import asyncio
import logging
import os
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from math import inf
from time import monotonic, thread_time
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from allocator.model.errors import AllocatorError, Unavailable
from allocator.model.run import Epoch, Run
from allocator.model.sources import inputs, rests_on_recount
from allocator.runtime.settings import Settings
from allocator.service.background import rest
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.polling import IDLE_TICK, Polling
from allocator.service.experiments.prepared import PreparedRun
from allocator.service.startup import run_until_terminated
from allocator.store.journal import DrainProgress
from allocator.store.recounts import Failure, Stamp, StoredRecount
from allocator.store.store import Store

if TYPE_CHECKING:
    from allocator.service.recounts.job import Counted

LEASE_SECONDS = 5
DEADLINE_SECONDS = 900  # for one recount
NICENESS = 10
# A run rests so many times as long as its recount took: if someone waits for the next, if its figures come
# from it, or if it gets only covariates and late links.
REST_WANTED, REST_SHOWN, REST_OTHERWISE = 1, 3, 20
SHORTEST_REST, LONGEST_REST = 0.5, 3600  # seconds. Days pass even while no event comes
BYTES_A_SECOND = 2_000_000  # storing the figures counts as work at this rate, since Redis syncs them to disk
FIRST_RETRY, LAST_RETRY = 1, 60  # seconds

log = logging.getLogger(__name__)


@dataclass
class Turn:
    """What the recounter remembers of a run."""

    prepared: PreparedRun
    inputs: str
    # At first the order is random, so that a run that ends the process cannot be first again and again.
    finished: float = field(default_factory=lambda: -random.random())  # on the monotonic clock
    cost: float = 0
    counted_until: float = 0  # the `as_of` of its last recount
    failures: int = 0
    final: bool = False  # its counts are frozen


class Due(NamedTuple):
    routine: bool  # nobody is waiting for it
    at: float  # on the monotonic clock
    recount: bool = True  # else the journal has gained nothing, and the stored figures only get a later time


@dataclass
class Lane:
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    task: asyncio.Task[None] | None = None
    run_id: str = ""

    @property
    def is_free(self) -> bool:
        return self.task is None or self.task.done()


def due(turn: Turn, stored: StoredRecount, drained: DrainProgress, now: float) -> Due | None:
    """None while the run's recount is up to date, or has to wait for the drain or after a failure."""
    run, stamp, failure, until = turn.prepared.run, stored.stamp, stored.failure, drained.until / 1000
    if failure and failure.inputs == turn.inputs and now < failure.retry_at:
        return None
    wanted = stored.wanted > (stamp.as_of if stamp else 0)
    if run.frozen_at:
        # One that was frozen before it had any recount has its results in the counters alone.
        needed = (wanted or not stamp.final) if stamp else rests_on_recount(run)
        turn.final = not needed and run.state == "archived"
        return Due(False, turn.finished) if needed and until >= max(run.frozen_at, stored.wanted) else None
    if stamp is None or stamp.inputs != turn.inputs:
        return Due(stamp is None and not (wanted or rests_on_recount(run)), turn.finished)
    shown = stamp.linked_late or stamp.suspects or rests_on_recount(run)
    if stored.is_current(drained) and not failure:
        if not wanted and run.stopped_at is None and until - turn.counted_until > LONGEST_REST:
            return Due(True, turn.finished)
        # Only its time needs to move on, and ever more seldom while nothing happens.
        old = shown and until - stamp.as_of > max(SHORTEST_REST, stamp.as_of - turn.counted_until)
        return Due(False, 0, recount=False) if old or (wanted and until > stamp.as_of) else None
    if wanted:
        return Due(False, turn.finished + REST_WANTED * turn.cost)
    return Due(
        True, turn.finished + max(SHORTEST_REST, (REST_SHOWN if shown else REST_OTHERWISE) * turn.cost)
    )


class Recounter:
    def __init__(self, store: Store) -> None:
        self._store, self._cache, self._name = store, ExperimentCache(store), secrets.token_hex(8)
        self._turns: dict[str, Turn] = {}
        self._polling = Polling()
        self._express, self._routine = Lane(), Lane()
        self._leading, self._lease_due = False, 0.0

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            started = thread_time()
            with suppress(Unavailable):  # the connection logs it
                await self._tick()
            pause = self._polling.pause if self._leading else IDLE_TICK
            await rest(min(max(pause, REST_OTHERWISE * (thread_time() - started)), LEASE_SECONDS / 4), stop)
        with suppress(Unavailable):
            await self._store.recounts.lease(self._name, 0)

    async def _tick(self) -> None:
        if monotonic() >= self._lease_due:
            self._lease_due = monotonic() + LEASE_SECONDS / 4
            self._leading = await self._store.recounts.lease(self._name, LEASE_SECONDS)
        if not self._leading:
            return
        # In this order, a run is never older than the events that it is counted with.
        drained = await self._store.journal.progress()
        await self._cache.refresh()
        if not (drained and drained.until and drained.location == self._cache.installation.journal):
            return
        busy = {lane.run_id for lane in (self._express, self._routine) if not lane.is_free}
        stored, ready, renewals = await self._stored(), [], []
        for run_id in stored.keys() - busy:
            found = due(self._turns[run_id], stored[run_id], drained, self._cache.now())
            if found:
                self._polling.stir(run_id)
            if found and not found.recount and (stamp := stored[run_id].stamp):
                renewals.append((run_id, replace(stamp, as_of=drained.until / 1000)))
            elif found and found.at <= monotonic():
                ready.append((found, run_id))
        ready.sort()  # those that someone waits for, and then the one that has been due longest
        for lane in (self._express, self._routine):
            if ready and lane.is_free and (lane is self._routine or not ready[0][0].routine):
                found, run_id = ready.pop(0)
                work = self._attempt(
                    lane, self._turns[run_id], stored[run_id], drained, routine=found.routine
                )
                lane.run_id, lane.task = run_id, asyncio.create_task(work)
        await asyncio.gather(
            *(self._store.recounts.write(i, self._name, stamp, None) for i, stamp in renewals)
        )

    async def _stored(self) -> dict[str, StoredRecount]:
        """Of each run in this tick that has or had subjects, and may still need a recount."""
        known, polled = self._polling.runs, self._polling.tick(self._cache.stored)
        if self._polling.runs is not known:
            self._turns = {i: turn for i, turn in self._turns.items() if i in self._polling.runs}
        for prepared in polled:
            run = prepared.run
            turn = self._turns[run.id] = self._turns.get(run.id) or Turn(prepared, inputs(run))
            if turn.prepared is not prepared:
                turn.prepared, turn.inputs = prepared, inputs(run)
            turn.final |= (run.frozen_at or inf) < self._cache.installation.journal_since / 1000
        ids = [prepared.run.id for prepared in polled]
        stored = await self._store.recounts.read([i for i in ids if not self._turns[i].final])
        progress = await self._store.shards.progress([i for i, one in stored.items() if one.stamp is None])
        return {i: one for i, one in stored.items() if one.stamp or progress[i].subjects}

    async def _attempt(
        self, lane: Lane, turn: Turn, stored: StoredRecount, drained: DrainProgress, *, routine: bool
    ) -> None:
        run, asked = turn.prepared.run, turn.inputs
        try:
            async with asyncio.timeout(DEADLINE_SECONDS) as deadline:
                turn.cost, turn.counted_until = await self._recount(lane, run, asked, stored, drained)
            turn.failures = 0
        except Exception as error:
            if deadline.expired():
                cause = f"it took more than {DEADLINE_SECONDS // 60} minutes"
                await self._fail(run, asked, cause, 4 * DEADLINE_SECONDS)
                os._exit(1)  # A thread cannot be ended. The supervisor starts another recounter.
            turn.failures += 1
            # One failure may be no more than a file that was merged away, and is tried again in silence.
            if turn.failures > 1:
                log.warning("Could not recount %s", run.name, exc_info=not isinstance(error, AllocatorError))
                cause = str(error).partition("\n")[0] or type(error).__name__
                await self._fail(run, asked, cause, min(FIRST_RETRY * 2 ** (turn.failures - 2), LAST_RETRY))
        turn.finished = monotonic()
        if routine:  # However many runs there are, they take at most half of the time.
            lane.run_id = ""
            await asyncio.sleep(turn.cost)

    async def _recount(
        self, lane: Lane, run: Run, asked: str, stored: StoredRecount, drained: DrainProgress
    ) -> tuple[float, float]:
        """Returns its cost in seconds, and the time that it reaches."""
        epochs = await self._store.experiments.epochs(run.id, 0, run.epoch.number)
        location = drained.location
        done = await asyncio.wrap_future(lane.thread.submit(_count, location, drained.until, run, epochs))
        digest = sha256(done.figures).hexdigest()[:16]
        changed = None if stored.stamp and stored.stamp.digest == digest else done.figures
        cost = done.seconds + len(changed or b"") / BYTES_A_SECOND
        journal = location, done.revision
        final = run.frozen_at is not None and done.as_of >= run.frozen_at
        stamp = Stamp(
            asked, journal, done.as_of, digest, cost, done.linked_late, done.automatic, final, done.suspects
        )
        await self._store.recounts.write(run.id, self._name, stamp, changed)
        return cost, done.as_of

    async def _fail(self, run: Run, asked: str, cause: str, pause: float) -> None:
        with suppress(Unavailable):
            failure = Failure(asked, cause, self._cache.now() + pause)
            await self._store.recounts.write_failure(run.id, self._name, failure)


def _count(location: str, until: int, run: Run, epochs: list[Epoch]) -> "Counted":
    # Imported here, so that a server loads numpy and DuckDB only once it has something to recount.
    from allocator.service.recounts.job import count

    return count(location, until, run, epochs)


def run_recounter(settings: Settings) -> None:
    async def recount(store: Store, stop: asyncio.Event) -> None:
        await Recounter(store).run(stop)
        os._exit(0)  # rather than wait for a recount that nobody would store

    os.nice(NICENESS)
    run_until_terminated(settings, recount)
