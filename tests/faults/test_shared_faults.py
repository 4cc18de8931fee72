import pytest

from loadtest.faults.single import External

pytestmark = pytest.mark.extra  # a run of the fault ledger is slow


def test_two_servers_on_one_redis_and_s3_lose_nothing_even_with_a_skewed_clock(tmp_path):
    with External(tmp_path) as rig:
        for fault in ("cut_assignment", "cut_event", "kill_redis", "kill_server", "freeze_drain"):
            rig.suffer(fault)
        rig.audit()
