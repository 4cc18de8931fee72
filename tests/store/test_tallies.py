import time

import pytest

from allocator.service import backup
from allocator.service.analysis.snapshots import SnapshotReader
from allocator.service.experiments.cache import ExperimentCache
from allocator.store.codec import DELAY_GROUP
from allocator.store.counters import Counters
from allocator.store.tallies import learned_grace
from tests.service.test_backup import on_store, restore
from tests.support.trial import Trial, people, stamp

METRICS = [
    {"key": "buy"},
    {"key": "orders", "type": "count"},
    {"key": "revenue", "type": "value"},
    {"key": "basket", "type": "ratio", "numerator": "revenue", "denominator": "orders"},
]
CLASS_ENDS = pytest.approx(0.25 * 2**4.5)  # of the class from 4 to 5.66 seconds


def counters(url, key):
    async def read(store):
        cache = ExperimentCache(store)
        snapshot = await SnapshotReader(cache).snapshot(key)
        copy = Counters(store.redis, snapshot.run.id)
        await copy.pull()
        return snapshot.run, snapshot.counts, *copy.tallies()

    return on_store(url, read)


def grace(url, trial):
    return learned_grace(*counters(url, trial.key))


def test_the_grace_covers_99_percent_of_the_slowest_variant(server, redis_url):
    trial, subjects = Trial(server, metrics=METRICS), people(1400)
    control = [one for one, got in zip(subjects, trial.variants(subjects), strict=True) if got == "control"]
    trial.track_all([one for one in subjects if one not in control] + control[:495], value=5)
    trial.track_all(control[495:500], value=5, timestamp=stamp(time.time() - 4))
    assert trial.sum("conversions") == 1400 - len(control) + 500
    assert grace(redis_url, trial) == {}
    trial.track(control[500], value=5, timestamp=stamp(time.time() - 4))
    assert grace(redis_url, trial) == dict.fromkeys(("buy", "orders", "revenue"), CLASS_ENDS)


def test_a_few_late_events_are_no_pattern(server, redis_url):
    trial, subjects = Trial(server), people(4)
    trial.assign_all(subjects)
    assert trial.track_all(subjects, timestamp=stamp(time.time() - 4))["counted"] == 4
    assert grace(redis_url, trial) == {}


def test_only_late_events_that_count_are_written(server, redis_url):
    trial = Trial(server, metrics=METRICS)
    trial.assign("one")
    trial.track("one", value=5)
    trial.track("one", value=5, id="order", timestamp=stamp(time.time() + 60))
    late = stamp(time.time() - 4)
    assert trial.track("one", value=5, id="order", timestamp=late) == "duplicate"
    assert trial.track("one", value=-5, id="refund", timestamp=late) == "counted"
    assert trial.track("nobody", value=5, timestamp=late) == "unmatched"
    *_, names, _ = counters(redis_url, trial.key)
    assert not any(DELAY_GROUP <= group < 255 for group in names[:, 3])


def test_delays_outlive_an_archive_and_a_backup(start_redis, start_server, tmp_path):
    redis, path = start_redis(), tmp_path / "backup"
    server = start_server("--redis-url", redis.url)
    running, archived = Trial(server), Trial(server)
    for trial in (running, archived):
        trial.assign_all(subjects := people(40))
        trial.track_all(subjects, timestamp=stamp(time.time() - 4))
    archived.do("stop")
    archived.do("archive")
    on_store(redis.url, lambda store: backup.back_up(store, path))
    restore(redis.url, path)
    assert grace(redis.url, running) == grace(redis.url, archived) == {"buy": CLASS_ENDS}
