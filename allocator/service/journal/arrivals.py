"""An analyst's jobs on the latest events. Workers import this to name a job, so DuckDB is loaded inside."""

from typing import TYPE_CHECKING

from msgspec import json

from allocator.model.errors import Conflict
from allocator.present.labels import NOT_COUNTED
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.remeasuring import NO_JOURNAL

if TYPE_CHECKING:
    from allocator.service.analysis.snapshots import SnapshotReader


async def _location(cache: ExperimentCache) -> str:
    await cache.refresh()
    if not cache.installation.journal:
        raise Conflict(f"single events are kept only in a journal: {NO_JOURNAL}")
    return cache.installation.journal


async def seen_events_json(reader: "SnapshotReader", event: str | None) -> bytes:
    from allocator.journal.arrivals import seen_events
    from allocator.service.recounts.job import opened

    with opened(await _location(reader.cache), 0) as journal:
        return json.encode(seen_events(journal, event))


async def arrivals_json(reader: "SnapshotReader", key: str, event: str | None) -> bytes:
    from allocator.journal.arrivals import arrivals
    from allocator.service.recounts.job import opened

    with opened(await _location(reader.cache), 0) as journal:
        # After the journal is opened, so that the run has every epoch that the journal names.
        await reader.cache.refresh()
        run = reader.cache.require(key).run
        found = arrivals(
            journal, run, await reader.store.experiments.epochs(run.id, 0, run.epoch.number), event
        )
    for outcome in (one for arrival in found for one in arrival.outcomes if one.reason):
        outcome.why = NOT_COUNTED[outcome.reason or ""]
    return json.encode(found)
