"""Requests that wait a moment for a recount, so that the next status shows what they did.

None waits for long, and none fails for it: a status says so when its recount is missing.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

from allocator.model.errors import Unavailable
from allocator.model.run import Run
from allocator.model.sources import inputs, rests_on_recount
from allocator.service.experiments.cache import ExperimentCache
from allocator.store.recounts import DRAIN_LATE_SECONDS

PATIENCE_SECONDS = 4  # less than a client's timeout
POLL_SECONDS = 0.05
# A worker's reading of Redis's clock errs on the early side, and must not fall before its last write.
CLOCK_MARGIN = 0.05


async def showing_recounts(cache: ExperimentCache, runs: Sequence[Run]) -> list[Run]:
    """Those whose subjects, conversions or totals may come from a recount."""
    if not cache.installation.journal:
        return []
    stored = await cache.store.recounts.read([run.id for run in runs])
    return [
        run
        for run in runs
        if rests_on_recount(run) or ((stamp := stored[run.id].stamp) and stamp.linked_late)
    ]


async def recount_mark(cache: ExperimentCache, run: Run) -> object:
    """It changes whenever the recount, or trouble with the journal, may change the run's status."""
    if not cache.installation.journal:
        return None
    stored, drained = await cache.store.recounts.read([run.id]), await cache.store.journal.progress()
    return stored, drained and (drained.problem, cache.now() - drained.until / 1000 > DRAIN_LATE_SECONDS)


async def drained_until(cache: ExperimentCache, time: float) -> int:
    """Wait until the journal's files have all that was acknowledged by then. Gives how far they go."""
    deadline = monotonic() + 2 * PATIENCE_SECONDS
    while not (drained := await cache.store.journal.progress()) or drained.until / 1000 < time + CLOCK_MARGIN:
        if monotonic() > deadline:
            cause = drained and drained.problem
            raise Unavailable(f"the journal's files are not up to date: {cause or 'its drain is behind'}")
        await asyncio.sleep(POLL_SECONDS)
    return drained.until


async def recounted(cache: ExperimentCache, runs: Sequence[Run], time: float) -> None:
    """Hurry these runs' recounts, and wait until they reach the time, or cannot soon."""
    store, deadline = cache.store, monotonic() + PATIENCE_SECONDS
    waiting = {run.id: inputs(run) for run in runs}
    for run_id in waiting:
        await store.recounts.want(run_id, time)
    while waiting and monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
        drained, found = await store.journal.progress(), await store.recounts.read(list(waiting))
        if drained and drained.problem:
            return
        for run_id, stored in found.items():
            done = stored.stamp and stored.stamp.inputs == waiting[run_id] and stored.stamp.as_of >= time
            if done or (stored.failure and stored.failure.inputs == waiting[run_id]):
                del waiting[run_id]


async def after_edit(cache: ExperimentCache, old: Run, new: Run) -> None:
    """The edit is stored already, so an outage now is no failure of it."""
    if not cache.installation.journal or inputs(old) == inputs(new):
        return
    with suppress(Unavailable):
        shown = await showing_recounts(cache, [new]) or rests_on_recount(old) or new.verdict_in_force
        if shown and (await cache.store.shards.progress([new.id]))[new.id].subjects:
            await recounted(cache, [new], cache.now() + CLOCK_MARGIN)


async def after_erasure(cache: ExperimentCache, runs: Sequence[Run]) -> None:
    """Once this returns, the runs show a recount without the subject, or none until there is one."""
    time = cache.now() + CLOCK_MARGIN
    try:
        await recounted(cache, runs, time)
    finally:
        for run in runs:
            await cache.store.recounts.withhold_before(run.id, time)
