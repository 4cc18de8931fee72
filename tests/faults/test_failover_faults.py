import pytest

from loadtest.faults.clusters import Replicated

pytestmark = pytest.mark.extra  # a run of the fault ledger is slow


def test_no_failover_takes_back_what_was_acknowledged(tmp_path):
    with Replicated(tmp_path) as rig:
        for fault in ("kill_primary_ahead_of_replica", "freeze_primary"):
            rig.suffer(fault)
        rig.audit()
