"""Work for an analyst. Workers import this module to name a job, so it must not import numpy at its top."""

from math import inf
from typing import TYPE_CHECKING, NamedTuple

from msgspec import json
from msgspec.structs import replace

from allocator.model.experiment import Experiment
from allocator.model.history import Focus, choose
from allocator.model.run_state import Weights

if TYPE_CHECKING:
    from allocator.service.analysis.snapshots import SnapshotReader


async def status_json(
    reader: "SnapshotReader", key: str, compare_all: bool, metric: str | None = None
) -> bytes:
    snapshot = await reader.snapshot(key, by_segment=True, metric=metric)
    return json.encode(snapshot.status(compare_all=compare_all))


async def weights_under(reader: "SnapshotReader", key: str, revised: Experiment) -> Weights:
    from allocator.policies.weights import next_weights

    snapshot = await reader.snapshot(key)
    experiment = replace(snapshot.run.experiment, policy=revised.policy, variants=revised.variants)
    return next_weights(experiment, snapshot.counts, snapshot.run_state.now)


class Update(NamedTuple):
    document: bytes
    good_until: float  # when it goes out of date with nothing written, on Redis's clock


async def history_json(reader: "SnapshotReader", key: str, focus: Focus) -> bytes:
    from allocator.results.history import history

    snapshot = await reader.snapshot(key)
    return json.encode(history(snapshot.evidence, choose(snapshot.run.experiment, focus)))


async def status_update(reader: "SnapshotReader", key: str, metric: str | None = None) -> Update:
    snapshot = await reader.snapshot(key, by_segment=True, metric=metric)
    return Update(json.encode(snapshot.status()), snapshot.evidence.next_maturity())


async def charts_update(reader: "SnapshotReader", key: str, focus: Focus) -> Update:
    from allocator.present.charts.figures import charts
    from allocator.results.comparisons import comparison

    snapshot = await reader.snapshot(key)
    run = snapshot.run
    drawn = charts(
        run.experiment, snapshot.counts, snapshot.run_state, focus.metric, focus.baseline, focus.variant
    )
    # It changes with whatever adds a line to the log, so that a page knows when to read that again.
    revision = f"{run.id} {run.revision} {len(run.alarms)} {run.announced[-1:]} {run.enrolment_ended_at}"
    chosen = choose(run.experiment, focus)
    # The status has the pairs against the control already.
    pair = (
        comparison(run.experiment, snapshot.counts, snapshot.run_state, chosen) if chosen.baseline else None
    )
    document = json.encode({"revision": revision, "charts": drawn, "pair": pair})
    return Update(document, snapshot.evidence.next_maturity() if pair else inf)


async def report_html(reader: "SnapshotReader", key: str, focus: Focus) -> bytes:
    from allocator.present.report.page import report
    from allocator.results.evidence import Evidence

    snapshot = await reader.snapshot(key, by_segment=True, metric=focus.metric)
    evidence = Evidence(snapshot.run.document(), snapshot.counts, snapshot.run_state)
    return report(evidence, snapshot.status(), focus).encode()
