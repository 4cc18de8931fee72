import pytest

from loadtest.faults.clusters import Sharded

pytestmark = pytest.mark.extra  # a run of the fault ledger is slow


def test_moving_slots_under_load_loses_and_doubles_nothing(tmp_path):
    with Sharded(tmp_path) as rig:
        for fault in ("move_slots", "move_slot_slowly", "move_meta_slot"):
            rig.suffer(fault)
        rig.audit()
