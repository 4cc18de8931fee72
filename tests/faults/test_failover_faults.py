from loadtest.faults.clusters import Replicated


def test_no_failover_takes_back_what_was_acknowledged(tmp_path):
    with Replicated(tmp_path) as rig:
        for fault in ("kill_primary_ahead_of_replica", "freeze_primary"):
            rig.suffer(fault)
        rig.audit()
