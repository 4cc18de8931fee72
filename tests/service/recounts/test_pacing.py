"""Which run is recounted when."""

import pytest

from allocator.model.run import Epoch, Run
from allocator.model.sources import inputs
from allocator.service.experiments.prepared import PreparedRun
from allocator.service.recounts.loop import Due, Turn, due
from allocator.store.journal import DrainProgress
from allocator.store.recounts import Failure, Stamp, StoredRecount
from tests.support.builders import experiment

NOW = 1000.0
FILTERED = [{"key": "m", "scope": "experiment"}]


def when(
    metrics=({"key": "m"},), revision=2, asked=None, state="running", archived_at=None, final=False, **stored
):
    """For a run whose last recount, of revision 1, took 2 s and ended at 50 on the monotonic clock."""
    fields = {"format": 2, "key": "k", "id": "1", "salt": "s", "buckets": 1, "created_at": 0, "traffic": 1}
    epoch = Epoch(0, 0, [0.5, 0.5])
    run = Run(
        **fields, experiment=experiment(metrics=metrics), state=state, epoch=epoch, archived_at=archived_at
    )
    turn = Turn(PreparedRun(run, 1), inputs(run), finished=50, cost=2, counted_until=NOW - 5)
    stamp = Stamp(asked or turn.inputs, ("here", 1), NOW - 5, "digest", 2, final=final)
    if retry_at := stored.pop("retry_at", None):
        stored["failure"] = Failure(turn.inputs, "broken", retry_at)
    return due(turn, StoredRecount(stamp, **stored), DrainProgress("here", revision, until=1000 * NOW), NOW)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, Due(routine=True, at=90)),
        ({"metrics": FILTERED}, Due(routine=True, at=56)),
        ({"wanted": NOW}, Due(routine=False, at=52)),
        ({"asked": "another definition"}, Due(routine=False, at=50)),
        ({"revision": 1}, None),
        ({"revision": 1, "wanted": NOW}, Due(routine=False, at=0, recount=False)),
        ({"wanted": NOW, "retry_at": NOW + 1}, None),
        ({"revision": 1, "retry_at": NOW - 1}, Due(routine=True, at=90)),
        ({"state": "archived", "archived_at": NOW + 1}, None),
        ({"state": "archived", "archived_at": NOW - 1}, Due(routine=False, at=50)),
        ({"state": "archived", "archived_at": NOW - 9, "final": True}, None),
    ],
)
def test_a_run_waits_by_its_cost_and_by_who_needs_it(case, expected):
    assert when(**case) == expected
