from loadtest.faults.clusters import Sharded


def test_moving_slots_under_load_loses_and_doubles_nothing(tmp_path):
    with Sharded(tmp_path) as rig:
        for fault in rig.FAULTS:
            rig.suffer(fault)
        rig.audit()
