"""An analyst's jobs for history and streams. Workers import this module, so numpy stays inside functions."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec import json

from allocator.model.history import Focus, choose

if TYPE_CHECKING:
    from allocator.service.reader import Reader, Snapshot


class Update(NamedTuple):
    document: bytes
    good_until: float  # when it goes out of date with nothing written, on Redis's clock


async def history_json(reader: "Reader", key: str, focus: Focus) -> bytes:
    from allocator.results.evidence import Evidence
    from allocator.results.history import history

    snapshot = await reader.snapshot(key)
    experiment = snapshot.run.experiment
    evidence = Evidence(experiment, snapshot.counts, snapshot.standing)
    return json.encode(history(evidence, choose(experiment, focus)))


def _next_maturity(snapshot: "Snapshot") -> float:
    if snapshot.run.stopped_at is not None:
        return inf
    experiment, enrolled = snapshot.run.experiment, snapshot.counts.epochs.last_enrolment
    closes = [enrolled + experiment.window(metric) for metric in experiment.metrics]
    return min(float(times[times >= snapshot.standing.now].min(initial=inf)) for times in closes)


async def status_update(reader: "Reader", key: str, metric: str | None = None) -> Update:
    snapshot = await reader.snapshot(key, by_segment=True, metric=metric)
    return Update(json.encode(snapshot.status()), _next_maturity(snapshot))


async def charts_update(reader: "Reader", key: str, focus: Focus) -> Update:
    from allocator.results.charts.figures import charts
    from allocator.results.charts.pair import comparison

    snapshot = await reader.snapshot(key)
    run = snapshot.run
    drawn = charts(
        run.experiment, snapshot.counts, snapshot.standing, focus.metric, focus.baseline, focus.variant
    )
    # It changes with whatever adds a line to the log, so that a page knows when to read that again.
    revision = f"{run.id}-{run.revision}-{len(run.alarms)}-{run.verdict is not None:d}"
    chosen = choose(run.experiment, focus)
    # The status has the pairs against the control already.
    pair = comparison(run.experiment, snapshot.counts, snapshot.standing, chosen) if chosen.baseline else None
    document = json.encode({"revision": revision, "charts": drawn, "pair": pair})
    return Update(document, _next_maturity(snapshot) if pair else inf)
