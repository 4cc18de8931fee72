import pytest
import redis

from allocator.model.errors import Unavailable
from allocator.runtime.embedded_redis import embedded_redis
from allocator.runtime.redis_disk import MULTI, drop_torn_transaction

BOTH = "redis.call('INCR', 'a') redis.call('INCR', 'b')"


def restart(data_dir, scripts):
    """The values after a start and so many scripts."""
    with embedded_redis(data_dir) as server, redis.Redis.from_url(server.url) as client:
        server.wait_until_loaded()
        for _ in range(scripts):
            client.eval(BOTH, 0)
        return list(map(int, client.mget("a", "b")))


@pytest.fixture
def file(tmp_path):
    restart(tmp_path, 2)
    return next(tmp_path.rglob("*.incr.aof"))


def test_half_a_script_does_not_run_at_a_later_restart(tmp_path, file):
    file.write_bytes(file.read_bytes()[:-20])
    assert restart(tmp_path, 1) == [2, 2]
    assert restart(tmp_path, 0) == [2, 2]


def test_wherever_the_cut_is_just_the_torn_transaction_goes(tmp_path, file):
    whole = file.read_bytes()
    start = whole.rindex(MULTI)
    for end in range(start + len(MULTI), len(whole) + 1):
        file.write_bytes(whole[:end])
        drop_torn_transaction(tmp_path / "redis")
        assert file.read_bytes() == (whole if end == len(whole) else whole[:start])


def test_a_last_transaction_that_is_damaged_but_not_cut_is_left_alone(tmp_path, file):
    damaged = file.read_bytes()[:-14] + b"?" * 14
    file.write_bytes(damaged)
    with pytest.raises(Unavailable, match="redis-check-aof"):
        restart(tmp_path, 0)
    assert file.read_bytes() == damaged
