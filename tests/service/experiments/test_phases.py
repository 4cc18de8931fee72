"""Restarting an experiment, and what becomes of its earlier phases."""

import json

import pytest

import allocator
from tests.service.test_backup import FIXTURE, restore
from tests.service.test_export import analysed
from tests.support import stocked
from tests.support.exported import assert_agrees
from tests.support.repairs import document, flags, given, log, stranger, variants
from tests.support.trial import Trial, ok, people, refused
from tests.support.waiting import wait_for


def status(trial, phase):
    return ok(trial.server.admin.get(f"{trial.path}/status", params={"phase": phase}))


def test_a_restart_draws_afresh_and_keeps_the_results_and_the_log(server, tmp_path):
    trial, subjects = Trial(server, variants=variants(a="A", b="B", c="C")), people(300)
    first = trial.variants(subjects)
    trial.track_all(subjects[:100])
    ok(trial.put(variants=variants(a="A", b="B", c="New", d="D")))
    trial.variants(people(80))
    trial.do("variants/d/disable")
    link, before = ok(server.admin.get(f"{trial.path}/preview")), trial.status()

    trial.do("restart")

    assert (trial.counts(), trial.status()["phase"]) == ((0, 0), 2)
    second = trial.variants(subjects)
    assert set(second) == {"a", "b", "c"}
    assert 150 < sum(map(str.__ne__, first, second)) < 250
    trial.track_all(subjects)
    assert trial.counts() == (300, 300)
    assert status(trial, 2)["subjects"] == 300
    earlier = status(trial, 1)
    assert (earlier["experiment"], earlier["superseded"]) == (trial.key, True)
    assert earlier["metrics"][0]["variants"] == before["metrics"][0]["variants"]
    assert log(trial)[::3] == ["Created", "Restarted as phase 2"]
    assert ok(server.admin.get(f"{trial.path}/preview")) == link
    refused(server.admin.get(f"{trial.path}/status?phase=3"), 404, "phase 2")
    assert trial.reasons(["ann"], experiment=f"{trial.key}#1") == {"unknown_experiment": 1}

    with allocator.Client(server.url, server.admin_token) as admin:
        assert "ended by a restart" in admin.report(trial.key, phase=1)
        assert [one.key for one in admin.list_experiments() if trial.key in one.key] == [trial.key]
        sidecar = admin.export(trial.key, tmp_path / "first.csv", phase=1)
    assert_agrees(analysed(tmp_path / "first.csv", sidecar), earlier)


def test_a_paused_experiment_stays_paused_and_goes_on_serving_its_control(server):
    trial = Trial(server, variants=variants(a="A", b="B"))
    trial.do("pause")
    assert trial.do("restart")["state"] == "paused"
    assert ok(stranger(trial, "ann"))["payload"] == flags(server.anyone)[trial.key]["value"] == "A"


def test_a_restart_may_bring_any_definition_and_reopens_a_stopped_experiment(server):
    trial = Trial(server, layer={"key": f"layer-{people(1)[0]}", "share": 1})
    trial.variants(people(20))
    trial.do("stop", winner="green")
    changed = document(trial) | {"variants": variants(x=1, y=2, z=3), "analysis": {"alpha": 0.1}}
    assert trial.do("restart", **changed)["state"] == "running"
    assert set(trial.variants(people(60))) == {"x", "y", "z"}
    assert (status(trial, 1)["winner"], status(trial, 1)["subjects"]) == ("green", 20)
    assert ok(server.admin.get(f"{trial.path}?phase=1"))["analysis"]["alpha"] == 0.05


@pytest.mark.extra
def test_erasure_backup_archiving_and_deletion_cover_every_phase(start_redis, start_server):
    redis = start_redis()
    server = start_server("--redis-url", redis.url)
    trial, subjects = Trial(server), people(30)
    for _ in range(2):
        trial.variants(subjects)
        trial.do("restart")
    trial.variants(subjects[:10])

    def sizes():
        return [status(trial, phase)["subjects"] for phase in (1, 2, 3)]

    ok(server.admin.request("DELETE", "/v1/subjects", json={"subject": subjects[0]}))
    assert sizes() == [29, 29, 9]
    lines = log(trial)
    stocked.succeeds("backup", server.folder / "phases.backup", env=server.env)
    restore(redis.url, server.folder / "phases.backup")
    assert (sizes(), log(trial)) == ([29, 29, 9], lines)

    trial.do("stop")
    trial.do("archive")
    assert sizes() == [29, 29, 9]
    wait_for(lambda: not redis.client.keys("al:{??}:*:s*"))
    refused(server.admin.post(f"{trial.path}/restart"), 409, "archived")
    ok(server.admin.delete(trial.path))
    wait_for(lambda: not redis.client.keys("al:*:*:*"))
    assert not redis.client.exists("al:{meta}:runs")


@pytest.mark.extra
@pytest.mark.parametrize("written_as", [1, 2])
def test_a_variant_can_be_appended_to_the_records_of_an_earlier_format(start_redis, start_server, written_as):
    redis, fixture = start_redis(), FIXTURE.with_name(f"format-{written_as}.backup")
    restore(redis.url, fixture)
    server, path = start_server("--redis-url", redis.url), "/v1/experiments/checkout"
    known = json.loads(fixture.with_suffix(".json").read_text())
    ok(server.admin.put("/v1/holdout", json={"share": 0}))
    read = ok(server.admin.get(path))
    ok(server.admin.put(path, json=read | {"variants": [*read["variants"], {"key": "d"}]}))

    newcomers = stocked.variants(server, "checkout", stocked.NEWCOMERS)
    assert "d" in newcomers
    assert (
        stocked.variants(server, "checkout", stocked.SHOPPERS + stocked.NEWCOMERS)
        == known["shoppers"] + newcomers
    )
    revenue = ok(server.admin.get(f"{path}/status"))["metrics"][2]["variants"]
    assert [one["total"] for one in revenue] == [*known["revenue"], 0]
    assert [one["subjects"] for one in revenue] == [
        (known["shoppers"] + newcomers).count(key) for key in "abcd"
    ]


@pytest.mark.extra
def test_every_repair_outlasts_the_server(start_server):
    server = start_server()
    ramp = [{"traffic": 0.5, "for": "P1D"}, {"traffic": 1}]
    trial, subjects = Trial(server, variants=variants(a=1, b=2), ramp=ramp), people(200)
    trial.do("restart")
    trial.variants(subjects[:100])
    ok(trial.put(variants=variants(a=1, b=3, c=4)))
    assert given(trial, subjects, "c")
    trial.do("variants/c/disable")
    shipped, draft = Trial(server), Trial(server, state="draft")
    shipped.do("stop", winner="green", traffic=0.3)
    ok(server.admin.put("/v1/holdout", json={"share": 0.2}))

    def seen():
        answers = [one.variants(subjects) for one in (trial, shipped, draft)]
        return answers, trial.status()["variants"], trial.status()["ramp"], log(trial)

    before = seen()
    server.restart()
    assert seen() == before


@pytest.mark.extra
def test_a_recounted_metric_follows_new_trials_and_phases(start_server, wait_for):
    shoes = {"key": "shoes", "where": {"attribute": "kind", "equals": "shoes"}}
    trial, subjects = Trial(start_server(), variants=variants(a=1, b=2), metrics=[shoes]), people(120)

    def figures(phase):
        return [
            (one["subjects"], one["conversions"]) for one in status(trial, phase)["metrics"][0]["variants"]
        ]

    early = trial.variants(subjects[:60])
    ok(trial.put(variants=variants(a=1, b=3, c=4)))
    counted = [one for one in early if one != "b"] + trial.variants(subjects[60:])
    trial.track_all(subjects, properties={"kind": "shoes"})
    trial.do("restart")
    again = trial.variants(subjects[:30])
    trial.track_all(subjects, properties={"kind": "shoes"})

    for phase, drawn in ((2, again), (1, counted)):
        expected = [(drawn.count(key),) * 2 for key in "abc"]
        wait_for(lambda phase=phase, expected=expected: figures(phase) == expected)
