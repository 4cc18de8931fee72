"""What a bandit serves when `ends_after` stops it."""

import pytest

from allocator.model.run import Epoch, Run
from allocator.model.run_state import Verdict
from allocator.model.stored_formats import FORMAT
from allocator.service.analysis.snapshots import Snapshot
from allocator.service.monitor.actions import review
from tests.support.builders import DAY, LATER, experiment, rates, run_state

CRASH = {"key": "crash", "guardrail": True, "goal": "decrease"}


@pytest.mark.parametrize(
    ("bought", "crashed", "margin", "now", "served"),
    [
        ([500, 600, 1000], [100, 100, 100], None, DAY, "v2"),
        ([500, 400, 1000], [100, 400, 100], None, DAY, "v2"),  # only a loser does harm
        ([500, 600, 1000], [100, 100, 400], None, DAY, "v1"),
        ([500, 400, 1000], [500, 500, 300], 0.1, DAY, "v2"),  # no window has closed
        ([500, 400, 1000], [500, 500, 520], 0.1, DAY, "control"),
        ([2500, 2510, 2400], [100, 100, 100], None, LATER, None),  # the verdict is to keep the control
    ],
)
def test_a_bandit_ends_on_its_safe_leader(bought, crashed, margin, now, served):
    metrics = [{"key": "m"}, CRASH | {"margin": margin}]
    definition = experiment(3, metrics, policy={"type": "thompson"}, ends_after="PT1H")
    epoch, announced = Epoch(0, 0, [1 / 3] * 3), [Verdict("ship", "v1", 2)]
    fixed = {"format": FORMAT, "key": "x", "id": "1", "salt": "", "buckets": 1, "traffic": 1, "created_at": 1}
    run = Run(**fixed, experiment=definition, state="running", epoch=epoch, started_at=1, announced=announced)
    counts = rates([5000] * 3, m=bought, crash=crashed)
    snapshot = Snapshot(run, [epoch], counts, run_state(definition, now, announced=announced))
    after = review(snapshot, snapshot.status()).run
    assert (after.state, after.winner) == ("stopped", served)
