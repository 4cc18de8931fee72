"""The monitor's process, which reviews each experiment in turn. Only the one that holds the lease works."""

import asyncio
import logging
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse, zip_longest
from math import inf
from time import monotonic, process_time

from msgspec.structs import replace

from allocator.model.errors import NotFound, Unavailable
from allocator.model.listing import ResultSummary
from allocator.model.log import BY_ITSELF
from allocator.model.run import Run
from allocator.model.status import Status
from allocator.results.verdict import rule
from allocator.runtime.settings import Settings
from allocator.service.analysis.snapshots import Snapshot, SnapshotReader
from allocator.service.background import rest
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.lifecycle import Lifecycle
from allocator.service.experiments.polling import IDLE_TICK, TICK, Polling
from allocator.service.experiments.prepared import PreparedRun
from allocator.service.monitor.actions import next_review, notably_differ, review, reweighted
from allocator.service.startup import run_until_terminated
from allocator.service.webhooks import WebhookSender
from allocator.store.keys import needs_tier
from allocator.store.recounts import Stamp
from allocator.store.redis.clock import JUMP_SECONDS, TOLERANCE
from allocator.store.store import Store

SLICE = 0.05  # of work in a tick; the runs that have waited longest go first
BUSY_SHARE = 0.25  # of one core, at most
REVIEW_SECONDS = 0.5  # between two statuses of one run
CHORE_SECONDS = 0.5
LEASE_SECONDS = 3  # only to save work: each write is a compare-and-set, so two monitors do no harm
RETRY_SECONDS = 30
FUTURE_SECONDS = 60  # a snapshot's `now` is a little older than its counts, but never by this much

log = logging.getLogger(__name__)


Mark = tuple[int, int, Stamp | None]  # a run's serial, its counters' writes and its recount
UNSEEN: Mark = (0, 0, None)


@dataclass
class LastVisit:
    """What the monitor last saw of a run."""

    polled: Mark = UNSEEN  # as Redis last gave it
    mark: Mark = UNSEEN  # as it was before the last visit
    visited: float = 0
    reviewed: float = 0
    wake: float = 0  # when to visit it again, even if nothing is written
    summary: ResultSummary | None = None


class Monitor:
    def __init__(self, store: Store, public_url: str = "") -> None:
        self._store, self._name = store, secrets.token_hex(8)
        self._cache = ExperimentCache(store)
        self._reader, self._lifecycle = SnapshotReader(self._cache), Lifecycle(self._cache)
        self._webhooks = WebhookSender(self._cache, public_url)
        self._polling = Polling()
        self._last_visits: dict[str, LastVisit] = {}
        self._leading, self._chores_due = False, 0.0
        self._behind = False  # the last tick's slice ran out
        self._time_confirmed = False  # as of before the snapshots that are being reviewed
        self._last_time = self._correction = 0.0

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            started = process_time()
            with suppress(Unavailable):  # the connection logs it
                await self._tick()
            pause = IDLE_TICK if not self._leading else TICK if self._behind else self._polling.pause
            await rest(max(pause, (process_time() - started) * (1 / BUSY_SHARE - 1)), stop)
        with suppress(Unavailable):
            await self._store.experiments.lease(self._name, 0)

    async def _tick(self) -> None:
        if monotonic() >= self._chores_due:
            try:
                await self._chores()
            finally:
                self._chores_due = monotonic() + CHORE_SECONDS
        if not self._leading:
            return
        await self._cache.refresh()
        self._follow_clock()
        await self._poll()
        deadline, self._behind = monotonic() + SLICE, False
        for run_id in self._due():
            await self._visit(self._polling.runs[run_id], self._last_visits[run_id])
            if monotonic() > deadline:
                self._behind = True
                break

    async def _poll(self) -> None:
        """Learn which runs have been written to."""
        known, polled = self._polling.runs, self._polling.tick(self._cache.experiments)
        if self._polling.runs is not known:
            self._last_visits = {i: self._last_visits.get(i) or LastVisit() for i in self._polling.runs}
        counting = [prepared.run.id for prepared in polled if prepared.run.state != "archived"]
        progress = await self._store.shards.progress(counting)
        recounts = await self._store.recounts.read(counting if self._cache.installation.journal else [])
        for prepared in polled:
            run, last = prepared.run, self._last_visits[prepared.run.id]
            writes, subjects = progress.get(run.id, (0, 0))
            mark = (prepared.serial, writes, recounts[run.id].stamp if run.id in recounts else None)
            if last.polled not in (UNSEEN, mark):
                self._polling.stir(run.id)
            last.polled = mark
            if run.stopped_at is None and needs_tier(run, subjects):
                await self._lifecycle.write(prepared, replace(run, tiers=run.tiers + 1))

    def _due(self) -> list[str]:
        """Lively and quiet runs take turns, so that after a restart no news waits for all the quiet ones."""
        now, visits = self._cache.now(), self._last_visits
        due = [run_id for run_id, last in visits.items() if last.polled != last.mark or now >= last.wake]
        due.sort(key=lambda run_id: visits[run_id].visited)
        lively, quiet = filter(self._polling.is_lively, due), filterfalse(self._polling.is_lively, due)
        return [run_id for pair in zip_longest(lively, quiet) for run_id in pair if run_id]

    def _follow_clock(self) -> None:
        clock = self._store.clock
        if clock.now() < self._last_time - TOLERANCE:
            self._polling, self._last_visits = Polling(), {}  # their times are now in the future
        if clock.correction and abs(clock.correction - self._correction) > TOLERANCE:
            log.warning(
                "Redis's clock has jumped by %+.0f s. That is ignored, unless it lasts for %d s.",
                -clock.correction,
                JUMP_SECONDS,
            )
        self._last_time, self._correction = clock.now(), clock.correction
        self._time_confirmed = clock.confirmed

    async def _chores(self) -> None:
        """Renew the lease and, while leading, send webhooks and free what was deleted."""
        clock = self._store.clock
        await self._cache.refresh()  # a monitor that does not lead keeps time too, in case it must
        self._leading = await self._store.experiments.lease(self._name, LEASE_SECONDS, clock.checkpoint())
        if self._leading:
            if clock.confirmed:
                await self._webhooks.dispatch()  # first, because the rest needs every node of a cluster
            await self._lifecycle.confirm()  # for a server that died in the middle of a change
            await self._lifecycle.sweep(SLICE)

    async def _visit(self, prepared: PreparedRun, last: LastVisit) -> None:
        last.visited, mark = self._cache.now(), last.polled
        try:
            snapshot = await self._reader.snapshot(prepared.run.key)
            current = self._cache.require(prepared.run.key)
            if current.run is snapshot.run and current.run.id == prepared.run.id:
                await self._act(current, snapshot, last)
                last.mark = mark
        except NotFound:
            pass
        except Unavailable:
            raise
        except Exception:
            # One experiment's trouble must not stop the others' bandits.
            log.exception("Could not review %s", prepared.run.key)
            last.mark, last.wake = mark, last.visited + RETRY_SECONDS

    async def _act(self, prepared: PreparedRun, snapshot: Snapshot, last: LastVisit) -> None:
        # An archived run's snapshot is of the moment when it was archived.
        now = last.visited if snapshot.run.state == "archived" else snapshot.run_state.now
        last.wake = last.reviewed + REVIEW_SECONDS
        if not self._time_confirmed:  # a verdict, a stop or an archive cannot be taken back
            last.wake = now + REVIEW_SECONDS
        elif now >= last.wake:
            status = snapshot.status(by_segment=False)
            found = review(snapshot, status, now)
            if found.summary != last.summary:
                await self._store.experiments.set_summary(prepared.run.id, found.summary)
            last.summary, last.reviewed, last.wake = found.summary, now, next_review(snapshot)
            if (wanted := recount_wanted(snapshot, status)) and self._cache.installation.journal:
                await self._store.recounts.want(prepared.run.id, wanted)
                self._polling.stir(prepared.run.id)  # so that the recount is noticed at once
            if found.run != prepared.run:
                last.wake = now
                await self._lifecycle.write(
                    prepared, found.run, ". ".join(found.notes), messages=found.messages, by=BY_ITSELF
                )
                return
        if run := _after_misdated_epoch(snapshot) or reweighted(snapshot):
            await self._lifecycle.write(prepared, run, fence=False)
            if self._cache.installation.journal and notably_differ(run.weights(), prepared.run.weights()):
                await self._store.recounts.want(run.id, now)  # one source may have moved them


def recount_wanted(snapshot: Snapshot, status: Status) -> float | None:
    """The time that a recount must reach, if a verdict or a stop is waiting for one."""
    run, run_state = snapshot.run, snapshot.run_state
    if run_state.recount is None or run.frozen_at:
        return None
    ends_at = run.ends_at if run.stopped_at is None and run.ends_at > run_state.counted_until else inf
    steps_at = (run_state.ramp and run_state.ramp.next_at) or inf
    closed = min(snapshot.evidence.next_maturity(), ends_at, steps_at) < run_state.now
    # One source may be behind a new alarm, and a rollback waits to know.
    reason, evidence = status.decision.reason, snapshot.evidence
    alarmed = reason in ("sample_ratio", "guardrail_harm")
    unexamined = alarmed and not (evidence.screened and rule(evidence.screened).reason == reason)
    return run_state.now if closed or unexamined or reason == "recounting" else None


def _after_misdated_epoch(snapshot: Snapshot) -> Run | None:
    """The run with a new epoch, if the clock has gone back since the open one began or last enrolled.

    That epoch will be late to close and to mature, and must not hold up the subjects who come now.
    """
    run, epochs, now = snapshot.run, snapshot.counts.epochs, snapshot.run_state.now
    latest = epochs.last_enrolment[epochs.number == run.epoch.number].max(initial=run.epoch.opened)
    if run.state == "running" and run.sealed_at is None and latest > now + FUTURE_SECONDS:
        return run.next_epoch(run.weights(), now)
    return None


def run_monitor(settings: Settings) -> None:
    os.nice(5)
    run_until_terminated(settings, lambda store, stop: Monitor(store, settings.public_url).run(stop))
