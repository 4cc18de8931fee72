import pytest

from loadtest.faults.single import Embedded
from loadtest.report import Failed

pytestmark = pytest.mark.extra  # a run of the fault ledger is slow


def test_no_fault_of_the_embedded_redis_or_its_server_loses_or_doubles_anything(tmp_path):
    with Embedded(tmp_path) as rig:
        for fault in rig.FAULTS:
            rig.suffer(fault)
        rig.audit()

        # The audit must be able to fail: take one record away.
        with rig.redis() as redis:
            bucket = next(redis.scan_iter("al:*:1:s[0-9a-f]*", count=1000))
            redis.hdel(bucket, redis.hkeys(bucket)[0])
        with pytest.raises(Failed, match="the records differ"):
            rig.audit()
