"""An analyst's jobs for history and streams. Workers import this module, so numpy stays inside functions."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec import json

from allocator.model.history import Focus, choose

if TYPE_CHECKING:
    from allocator.service.reader import Reader


class Update(NamedTuple):
    document: bytes
    good_until: float  # when it goes out of date with nothing written, on Redis's clock


async def history_json(reader: "Reader", key: str, focus: Focus) -> bytes:
    from allocator.results.history import history

    snapshot = await reader.snapshot(key)
    return json.encode(history(snapshot.evidence, choose(snapshot.run.experiment, focus)))


async def status_update(reader: "Reader", key: str, metric: str | None = None) -> Update:
    snapshot = await reader.snapshot(key, by_segment=True, metric=metric)
    return Update(json.encode(snapshot.status()), snapshot.evidence.next_maturity())


async def charts_update(reader: "Reader", key: str, focus: Focus) -> Update:
    from allocator.results.charts.figures import charts
    from allocator.results.charts.pair import comparison

    snapshot = await reader.snapshot(key)
    run = snapshot.run
    drawn = charts(
        run.experiment, snapshot.counts, snapshot.standing, focus.metric, focus.baseline, focus.variant
    )
    # It changes with whatever adds a line to the log, so that a page knows when to read that again.
    revision = f"{run.id} {run.revision} {len(run.alarms)} {run.announced[-1:]} {run.enrolment_ended_at}"
    chosen = choose(run.experiment, focus)
    # The status has the pairs against the control already.
    pair = comparison(run.experiment, snapshot.counts, snapshot.standing, chosen) if chosen.baseline else None
    document = json.encode({"revision": revision, "charts": drawn, "pair": pair})
    return Update(document, snapshot.evidence.next_maturity() if pair else inf)
