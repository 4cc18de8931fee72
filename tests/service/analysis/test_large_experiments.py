"""What a reader holds and reads again, and how a very large experiment gives its segments."""

import json
import random

import msgspec
import pytest

from allocator import analyze
from allocator.policies.epochs import stored_counters
from allocator.service.analysis import snapshots
from allocator.service.analysis.snapshots import SnapshotReader
from allocator.service.experiments.cache import ExperimentCache
from allocator.store import counters
from allocator.store.keys import RunKeys
from tests.service.test_backup import on_store
from tests.support.exported import assert_agrees
from tests.support.trial import Trial, ok, people, refused

VALUES = [f"x{at}" for at in range(20)]


def filled(server, variants, metrics, attributes, size):
    keys, chance = [f"a{at}" for at in range(attributes)], random.Random(1)
    trial = Trial(
        server,
        variants=[{"key": f"v{at}"} for at in range(variants)],
        metrics=[{"key": f"m{at}", "type": "count", "cap": at + 1} for at in range(metrics)],
        segments=[{"key": key, "values": VALUES} for key in keys],
    )
    subjects = people(size)
    requests = [
        {
            "experiment": trial.key,
            "subject": one,
            "attributes": {key: chance.choice(VALUES[:2]) for key in keys},
        }
        for one in subjects
    ]
    ok(server.backend.post("/v1/assign/batch", json=requests))
    trial.track_all(subjects[::2] * 3)
    return trial


@pytest.fixture(scope="module")
def large(server):
    """10 × 20 × 105 results by segment would be too many."""
    trial = filled(server, 10, 20, 5, 40)
    yield trial
    ok(server.admin.delete(trial.path))


def by_segment(status):
    """For each metric that is given, its total over the values of one attribute."""
    totals = {}
    for segment in (one for one in status["segments"] if one["attribute"] == "a3"):
        for metric in segment["metrics"]:
            totals[metric["key"]] = totals.get(metric["key"], 0) + sum(v["total"] for v in metric["variants"])
    return totals


def test_an_ordinary_status_has_every_metric_by_segment_whichever_is_named(server):
    trial = filled(server, 2, 3, 5, 40)
    status = ok(server.admin.get(f"{trial.path}/status?metric=m1"))
    assert by_segment(status) == by_segment(trial.status()) == {"m0": 20, "m1": 40, "m2": 60}


def test_a_very_large_status_has_the_primary_metric_by_segment_or_the_one_named(server, large):
    assert by_segment(large.status()) == {"m0": 20}
    status = ok(server.admin.get(f"{large.path}/status?metric=m1"))
    assert by_segment(status) == {"m1": 40}
    assert len(status["metrics"]) == 20
    refused(server.admin.get(f"{large.path}/status?metric=m99"), 400, "`metric`", "m99")


def test_the_stream_and_the_report_follow_their_metric(server, large):
    with server.admin.stream("GET", f"{large.path}/stream?metric=m2") as response:
        line = next(line for line in response.iter_lines() if line.startswith("data: "))
    assert by_segment(json.loads(line.removeprefix("data: "))) == {"m2": 60}
    page = server.admin.get(f"{large.path}/report?metric=m2").text.partition('id="segments"')[2]
    assert "<summary>m2</summary>" in page
    assert "Shown: 1 of 20 metrics" in page


def test_its_export_gives_the_same_status(server, large, tmp_path):
    (tmp_path / "large.csv").write_bytes(server.admin.get(f"{large.path}/export").content)
    sidecar = ok(server.admin.get(f"{large.path}/export/sidecar"))
    found = analyze(tmp_path / "large.csv", experiment=sidecar, segment_metric="m1")
    assert_agrees(
        msgspec.json.decode(msgspec.json.encode(found)),
        ok(server.admin.get(f"{large.path}/status?metric=m1")),
    )


@pytest.fixture
def received(monkeypatch):
    """The names of the counters that come from Redis."""
    names, keep = [], counters.Counters._keep

    def spy(self, shard, packed, values):
        names.extend(packed[at : at + 6] for at in range(0, len(packed), 6))
        keep(self, shard, packed, values)

    monkeypatch.setattr(counters.Counters, "_keep", spy)
    return names


def test_a_reader_reads_only_what_it_needs_and_only_once(redis_url, large, received, monkeypatch):
    monkeypatch.setattr(counters, "UNCHECKED_SECONDS", 0)

    async def read(store):
        reader = SnapshotReader(ExperimentCache(store))
        await reader.snapshot(large.key)
        assert {name[4] for name in received} == {0}
        await reader.snapshot(large.key, by_segment=True, metric="m2")
        assert {name[5] for name in received if name[4]} == {0, 3}
        received.clear()
        await reader.snapshot(large.key)
        await reader.snapshot(large.key, by_segment=True, metric="m2")
        assert received == []

    on_store(redis_url, read)


def test_a_reader_forgets_its_largest_copy_first_and_any_that_is_idle(
    server, redis_url, large, received, monkeypatch
):
    first, second = filled(server, 2, 1, 0, 10), filled(server, 2, 1, 0, 10)
    monkeypatch.setattr(snapshots, "MOST_BYTES", 3 * snapshots.COPY_BYTES)

    async def read(store):
        reader = SnapshotReader(ExperimentCache(store))

        async def reads(*trials):
            for trial in trials:
                received.clear()
                await reader.snapshot(trial.key)
            return bool(received)

        assert not await reads(large, large)
        assert not await reads(first, second, first)
        assert await reads(large)
        monkeypatch.setattr(snapshots, "IDLE_SECONDS", 0)
        assert await reads(first, second, first)

    on_store(redis_url, read)


def test_the_schedule_estimates_the_counters_that_redis_holds(server, redis_url):
    trial = Trial(server, segments=[{"key": "a", "values": VALUES[:3]}])
    for value in VALUES[:4]:
        trial.assign_all(subjects := people(20), attributes={"a": value})
        trial.track_all(subjects[::4])

    async def read(store):
        snapshot = await SnapshotReader(ExperimentCache(store)).snapshot(trial.key)
        stored = [await store.redis.call(key, "HLEN", key) for key in RunKeys(snapshot.run.id).counters]
        return stored_counters(snapshot.run.experiment, snapshot.counts) / sum(stored)

    assert on_store(redis_url, read) == pytest.approx(1, abs=0.25)
