"""Disabling, appending and rewriting the variants of a running experiment."""

import time

import pytest

from allocator import Client
from tests.support.receiver import receiving
from tests.support.repairs import document, flags, given, heard, log, stranger, variants
from tests.support.trial import Trial, at_once, ok, people, refused, stamp
from tests.support.waiting import wait_for

ABC = variants(a="A", b="B", c="C")


def by_key(items, field):
    return {one["key"]: one.get(field) for one in items}


def test_disabling_takes_a_variant_from_everyone_at_once_and_no_definition_brings_it_back(server):
    with receiving() as (url, deliveries):
        trial, subjects = Trial(server, variants=ABC, webhook=url), people(300)
        before = trial.variants(subjects)
        broken, read = given(trial, subjects, "b"), document(trial)
        assert trial.do("variants/b/disable") == read  # which a released client can read, too

        def ask(client, number):
            answer = ok(client.post("/v1/assign", json={"experiment": trial.key, "subject": broken[number]}))
            return answer["variant"], answer["payload"], answer["reason"]

        assert set(at_once(server, 20, ask)) == {("a", "A", "disabled")}
        [message] = wait_for(lambda: heard(deliveries, "variant_disabled"))
        assert (message["variant"], message["disabled_by"]) == ("b", "operator")

    ok(trial.put())
    ok(trial.put(variants=[one | {"weight": 5} for one in ABC]))
    refused(trial.put(variants=[one | {"disabled": False} for one in ABC]), 400, "enable")
    assert trial.variants(subjects) == ["a" if one == "b" else one for one in before]
    assert set(trial.variants(people(100))) == {"a", "c"}
    flag = flags(server.anyone, broken[0])[trial.key]
    assert (flag["value"], flag["metadata"]["reason"]) == ("A", "disabled")
    assert trial.assign("qa", force="b")["payload"] == "B"
    status = trial.status()
    assert by_key(status["variants"], "disabled") == {"a": None, "b": True, "c": None}
    assert by_key(status["variants"], "weight") == {"a": 0.5, "b": 0, "c": 0.5}
    assert (status["subjects"], log(trial)[:2]) == (400, ["Created", "Disabled b"])


def test_a_preview_from_before_cannot_bring_a_disabled_variant_back(server):
    trial, subjects = Trial(server, variants=ABC), people(60)
    previews = trial.assign_all(subjects, record=False)
    trial.do("variants/b/disable")
    shown = trial.variants(subjects, epoch=previews[0]["epoch"])
    assert shown == ["a" if one["variant"] == "b" else one["variant"] for one in previews]


def test_enabling_gives_the_variant_back_and_starts_its_evidence_again(server):
    trial, subjects = Trial(server, variants=ABC), people(300)
    before = trial.variants(subjects)
    trial.do("variants/b/disable")
    trial.track_all(subjects)  # Those of b buy while they see the control.
    trial.do("variants/b/enable")
    later = trial.variants(people(300))

    assert trial.variants(subjects) == before
    status = trial.status()
    counted = status["metrics"][0]["variants"]
    assert by_key(counted, "conversions") == {"a": before.count("a"), "b": 0, "c": before.count("c")}
    assert by_key(counted, "subjects")["b"] == later.count("b")
    assert by_key(status["variants"], "set_aside")["b"] == before.count("b")
    assert status["subjects"] == 600
    assert not status["health"]["sample_ratio"]["alarm"]


def test_enabling_after_the_stop_makes_no_verdict_of_mixed_figures(server):
    trial = Trial(server, variants=ABC[:2], metrics=[{"key": "buy", "window": "PT2S"}])
    subjects = given(trial, people(400), "b")
    trial.do("variants/b/disable")
    assert trial.track_all(subjects)["counted"] == len(subjects)  # They buy while they see the control.
    wait_for(lambda: trial.metric()["comparisons"][0]["matured"])
    trial.do("stop")
    trial.do("variants/b/enable")
    status = trial.status()
    assert (status["decision"]["action"], status["variants"][1]["set_aside"]) == ("wait", len(subjects))
    for page in ("report", "page", "history"):
        assert server.admin.get(f"{trial.path}/{page}").is_success
    trial.do("stop", winner="b")
    assert trial.assign("ann")["variant"] == "b"


@pytest.mark.parametrize("policy", ["fixed", "thompson"])
def test_the_control_the_last_challenger_and_the_winner(server, policy):
    trial = Trial(server, variants=[{"key": "a", "weight": 0}, {"key": "24/7"}], policy={"type": policy})
    trial.variants(people(120))
    refused(server.admin.post(f"{trial.path}/variants/a/disable"), 409, "control")
    refused(server.admin.post(f"{trial.path}/variants/z/disable"), 404, "'z'")
    with Client(server.url, server.admin_token) as admin:
        admin.disable(trial.key, "24/7")
        assert set(trial.variants(people(150))) == {"a"}
        assert trial.status()["decision"]["reason"] == "retired"
        refused(server.admin.post(f"{trial.path}/stop", json={"winner": "24/7"}), 409, "disabled")

        admin.enable(trial.key, "24/7")
        admin.stop(trial.key, "24/7")
        admin.disable(trial.key, "24/7")
        assert (trial.reasons(people(9)), set(trial.variants(people(9)))) == ({"disabled": 9}, {"a"})
        assert [one.serving for one in admin.list_experiments("stopped") if one.key == trial.key] == ["a"]
        admin.enable(trial.key, "24/7")
        assert set(trial.variants(people(9))) == {"24/7"}


def test_an_omitted_weight_keeps_its_value(server):
    trial = Trial(server, variants=[{"key": "a", "weight": 50}, {"key": "b", "weight": 0}])
    trial.assign("ann")
    assert by_key(ok(trial.put(variants=variants(a=None, b=None, c=None)))["variants"], "weight") == {
        "a": 50,
        "b": 0,
        "c": 50,
    }


def test_an_appended_variant_moves_nobody_and_meets_only_those_of_its_time(server):
    trial = Trial(server, variants=ABC[:2], segments=["device"], metrics=[{"key": "buy", "type": "count"}])
    early, late = people(400), people(600)
    before = trial.variants(early, attributes={"device": "phone"})
    trial.track_all(early)  # Everyone bought in the morning, and half of all in the evening.
    ok(trial.put(variants=ABC))
    after = trial.variants(late, attributes={"device": "phone"})
    for key in "abc":
        trial.track_all(given(trial, late, key)[::2], timestamp=stamp(time.time() - 2))

    assert trial.variants(early + late) == before + after
    assert 150 < after.count("c") < 250
    status = trial.status()
    assert by_key(status["variants"], "subjects") == {key: (before + after).count(key) for key in "abc"}
    assert abs(status["metrics"][0]["comparisons"][1]["difference"]) < 0.02
    assert status["metrics"][0]["grace"] > 1
    assert not status["health"]["sample_ratio"]["alarm"]
    assert log(trial)[-1].endswith("Added c")
    trial.do("stop")
    refused(trial.put(variants=[*ABC, {"key": "d"}]), 409, "stopped")


def test_a_rewritten_headline_gets_a_fair_new_trial(server):
    trial, subjects = Trial(server, variants=ABC, policy={"type": "thompson"}), people(900)
    before = trial.variants(subjects)
    # An epoch that opened within the batch would keep its weights until more came. An empty one follows.
    trial.do("pause")
    trial.do("resume")
    for key, every in {"a": 3, "b": 60, "c": 3}.items():
        trial.track_all(given(trial, subjects, key)[::every])
    wait_for(lambda: trial.status()["variants"][1]["weight"] < 0.05)

    ok(trial.put(variants=variants(a="A", b="Rewritten", c="C")))

    status = trial.status()
    assert status["variants"][1]["weight"] > 0.15
    assert by_key(status["metrics"][0]["variants"], "subjects")["b"] == 0
    assert status["variants"][1]["set_aside"] == before.count("b")
    assert trial.variants(subjects) == before
    assert ok(stranger(trial, subjects[before.index("b")]))["payload"] == "Rewritten"
    assert "Began a new trial of b" in log(trial)[-1]
    for page in ("report", "page", "history"):
        assert server.admin.get(f"{trial.path}/{page}").is_success


def test_whoever_was_shown_the_old_payload_is_no_evidence_for_the_new(server):
    trial, subjects = Trial(server, variants=ABC[:2]), people(60)
    trial.assign("ann")
    previews = trial.assign_all(subjects, record=False)
    ok(trial.put(variants=variants(a="A", b="Rewritten")))
    shown = trial.variants(subjects, epoch=previews[0]["epoch"])
    assert shown == [one["variant"] for one in previews]
    assert by_key(trial.metric()["variants"], "subjects")["b"] == 0 < shown.count("b")


def test_a_cosmetic_or_respelt_payload_keeps_its_evidence(server):
    trial = Trial(server, variants=variants(a={"x": 1, "y": 2}, b="Teh"))
    trial.variants(people(50))
    ok(trial.put(variants=variants(a={"y": 2, "x": 1.0}, b="Teh")))
    mended = trial.document | {"variants": variants(a={"y": 2, "x": 1}, b="The")}
    ok(server.admin.put(f"{trial.path}?cosmetic=true", json=mended))
    assert trial.sum("subjects") == 50
    assert "Kept the evidence of b, as the change was called cosmetic" in log(trial)[-1]


def test_a_verdict_does_not_outlive_the_payload_that_earned_it(server):
    with receiving() as (url, deliveries):
        trial = Trial(server, variants=ABC[:2], metrics=[{"key": "buy", "window": "PT1S"}], webhook=url)
        trial.track_all(given(trial, people(400), "b"))
        wait_for(lambda: heard(deliveries, "decision"))
        ok(trial.put(variants=variants(a="A", b="Untried")))
        assert trial.status()["decision"]["action"] == "wait"
        [message] = wait_for(lambda: heard(deliveries, "decision_withdrawn"))
    assert message["withdrawn"] == {"action": "ship", "variant": "b"}


def test_a_planned_test_takes_no_new_trials(server):
    trial = Trial(server, variants=ABC[:2], analysis={"planned_subjects": 1000})
    trial.assign("ann")
    refused(trial.put(variants=ABC), 409, "planned")
    refused(trial.put(variants=variants(a="A", b="Other")), 409, "planned", "cosmetic")
    trial.do("variants/b/disable")
    refused(server.admin.post(f"{trial.path}/variants/b/enable"), 409, "planned", "restart")

    for step in ("pause", "restart", "variants/b/enable", "resume"):
        trial.do(step)
    assert set(trial.variants(people(60))) == {"a", "b"}
    assert by_key(trial.status()["variants"], "first_epoch") == {"a": None, "b": None}  # so it is not late
    assert "Enabled b" in log(trial)
