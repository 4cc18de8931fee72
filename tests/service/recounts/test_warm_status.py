"""A reader that has kept all its earlier work gives, to the last digit, the status of one that is new."""

import random
import time
from dataclasses import replace
from functools import lru_cache

import pytest
from msgspec import json, structs

from allocator.results import remembered
from allocator.runtime.local_server import find_server
from allocator.service.analysis.snapshots import SnapshotReader
from allocator.service.experiments.cache import ExperimentCache
from tests.service.test_backup import on_store
from tests.support.recounted import RecountedTrial
from tests.support.trial import ok, people, stamp

METRICS = [
    {"key": "buy", "window": "PT1H"},
    {"key": "revenue", "type": "value", "window": "PT1H"},
    {
        "key": "orders",
        "type": "count",
        "window": "PT1H",
        "guardrail": True,
        "goal": "increase",
        "margin": 0.5,
    },
]
EPOCHS, HOUR = 10, 3600


def variants(chance, **of_blue):
    own = {"control": {}, "green": {}, "blue": of_blue}
    return [{"key": key, "weight": chance.uniform(1, 2), **more} for key, more in own.items()]


def aged(server, chance):
    """The experiment, each epoch's subjects, and the time after each epoch's enrolments."""
    segments = [{"key": "plan", "values": ["a", "b"]}]
    trial = RecountedTrial(server, variants=variants(chance), metrics=METRICS, segments=segments)
    groups, times = [people(40) for _ in range(EPOCHS)], []
    for group in groups:
        ok(trial.put(variants=variants(chance)))
        trial.assign_all(group[:20], attributes={"plan": "a"})
        trial.assign_all(group[20:], attributes={"plan": "b"})
        trial.track_all(group[::3], value=chance.randint(5, 50), id="first")
        times.append(time.time())
    return trial, groups, times


def changes(trial, groups, times, chance):
    def old():
        return chance.choice(groups[: EPOCHS // 2])

    def erase(subjects):
        for subject in subjects:
            ok(trial.server.admin.request("DELETE", "/v1/subjects", json={"subject": subject}))

    excluded = [{"from": stamp(times[1]), "to": stamp(times[2]), "why": "A fault"}]
    recounted = [METRICS[0], METRICS[1] | {"cap": 12}, METRICS[2]]
    return {
        "an enrolment": lambda: trial.assign_all(people(3)),
        "a late event": lambda: trial.track_all(old()[1::3], value=9),
        "a refund": lambda: trial.track_all(old()[::3], value=-4, id="back", refund_of="first"),
        "an erasure": lambda: erase(chance.sample(old(), 2)),
        "an outlier": lambda: trial.track_all([groups[EPOCHS // 2][2]], value=1e5),
        "an exclusion": lambda: ok(trial.put(exclude=excluded)),
        "a late event beside it": lambda: trial.track_all(groups[0][2::3], value=20),
        "its end": lambda: ok(trial.put(exclude=[])),
        "a new cap": lambda: ok(trial.put(metrics=recounted)),
        "a recount": lambda: trial.track_all(old()[2::3], value=30),
        "a new trial": lambda: ok(trial.put(variants=variants(chance, payload="new"))),
    }


def figures(snapshot, run_state):
    """The status, and the replays that it needs only near a verdict."""
    snapshot = replace(snapshot, run_state=run_state)
    found = snapshot.evidence
    assert 0 < found.matured_rows(found.primary).mean() < 1
    looks = [found.looks(metric, found.all_rows, 1).contrast for metric in found.experiment.metrics]
    return json.encode(
        [snapshot.status(), [(one.difference.tolist(), one.variance.tolist()) for one in looks]]
    )


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.extra)])
def test_after_each_kind_of_change_to_old_epochs(journalled, seed, monkeypatch):
    monkeypatch.setattr(remembered, "REPLAYED_TOGETHER", 3 * EPOCHS)
    chance = random.Random(seed)
    trial, groups, times = aged(journalled, chance)

    async def follow(store):
        reader = SnapshotReader(cache := ExperimentCache(store))

        async def compared():
            trial.recounted()
            while True:  # until no recount has come between the two
                warm = await reader.snapshot(trial.key, by_segment=True)
                cold = await SnapshotReader(cache).snapshot(trial.key, by_segment=True)
                if warm.run_state.recount.as_of == cold.run_state.recount.as_of:
                    break
            then = structs.replace(cold.run_state, now=times[-3] + HOUR, recount=None, delays={})
            with monkeypatch.context() as patch:
                patch.setattr(remembered, "_place", lru_cache(lambda _: []))
                expected = figures(cold, then)
            assert figures(warm, then) == expected
            return expected

        seen = await compared()
        for name, change in changes(trial, groups, times, chance).items():
            change()
            before, seen = seen, await compared()
            assert seen != before, name

    on_store(find_server(journalled.data_dir).redis_url, follow)


def test_what_a_status_works_out_later_counts_toward_the_limit_on_memory(journalled):
    metrics = [{"key": "load", "type": "mean"}]  # which only a recount serves
    trial, other = (RecountedTrial(journalled, metrics=metrics) for _ in range(2))
    trial.assign_all(people(5))
    trial.recounted()

    async def held(store, *, screens):
        reader = SnapshotReader(ExperimentCache(store))
        sources = (await reader.snapshot(trial.key)).counts.sources
        if screens:
            assert sources.screened.subjects.sum() == 5
        await reader.snapshot(other.key)
        return next(iter(reader._cached._copies.values())).size

    async def compare(store):
        assert await held(store, screens=True) > await held(store, screens=False)

    on_store(find_server(journalled.data_dir).redis_url, compare)
