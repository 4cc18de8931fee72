"""Metrics and segments that are added, changed and removed while an experiment runs."""

import time

import pytest

from tests.support.recounted import RecountedTrial, sums
from tests.support.trial import Trial, ok, people, refused, stamp
from tests.support.waiting import wait_for

BUY = {"key": "buy"}
FIGURES = ("subjects", "conversions", "total")


def test_a_forgotten_metric_covers_everyone_and_is_live_for_later_subjects(journalled):
    trial, early, late = RecountedTrial(journalled), people(40), people(10)
    trial.enrol(early)
    assert trial.send("paid", early[:15], value=2)["unmatched"] == 15
    status = trial.edit(metrics=[BUY, {"key": "paid", "type": "value", "event": trial.named("paid")}])
    assert sums(status, "paid", *FIGURES) == (40, 15, 30)
    buy, paid = status["metrics"]
    assert "as_of" not in buy
    assert paid["since"] <= paid["as_of"] <= time.time() + 1
    assert "changed_rules" not in status["decision"]

    trial.enrol(late)
    assert trial.send("paid", late[:4], value=5)["counted"] == 4
    assert sums(trial.status(), "paid", *FIGURES) == (50, 19, 50)
    receipt = trial.send("paid", early[-1:], value=1)
    assert (receipt["deferred"], receipt["unmatched"]) == (1, 0)
    assert sums(trial.recounted(), "paid", *FIGURES) == (50, 20, 51)


def test_a_cap_and_a_filter_can_be_changed_and_changed_back(journalled):
    paid = {"key": "paid", "type": "value"}
    each = {"key": "each", "type": "ratio", "numerator": "paid", "denominator": "buy"}
    trial, subjects = RecountedTrial(journalled, metrics=[BUY, paid, each]), people(30)
    trial.enrol(subjects)
    trial.track_all(subjects[:10], value=100, properties={"kind": "shoes"})
    trial.track_all(subjects[10:15], value=4, properties={"kind": "socks"})

    status = trial.edit(metrics=[BUY, paid | {"cap": 10}, each])
    assert sums(status, "paid", *FIGURES) == sums(status, "each", *FIGURES) == (30, 15, 120)
    socks = paid | {"where": {"attribute": "kind", "equals": "socks"}}
    assert sums(trial.edit(metrics=[BUY, socks]), "paid", *FIGURES) == (30, 5, 20)
    assert [one["key"] for one in trial.edit(metrics=[BUY])["metrics"]] == ["buy"]
    trial.track_all(subjects[-1:], value=7)

    ok(trial.put(metrics=[BUY, paid, each]))
    status = trial.status()
    assert sums(status, "paid", *FIGURES) == (30, 16, 1027)
    assert not any("as_of" in one for one in status["metrics"])


def test_an_experiment_with_retention_from_a_week_on_can_be_edited(journalled):
    week_two = {"key": "week_two", "window_start": "P7D", "window": "P14D"}
    trial = RecountedTrial(journalled, metrics=[BUY, week_two])
    trial.enrol(people(3))
    assert trial.edit(exclude=[{"subjects": ["staff"], "why": "Our own"}])["subjects"] == 3


def test_a_misspelt_step_or_property_is_pointed_out(journalled):
    trial, subjects = RecountedTrial(journalled), people(20)
    trial.enrol(subjects)
    trial.send("cart", subjects)
    trial.track_all(subjects, properties={"kind": "shoes"})
    metrics = [
        {"key": "right", "after": trial.named("cart")},
        {"key": "step", "after": "crat"},
        {"key": "shoes", "where": {"attribute": "knid", "equals": "shoes"}},
    ]
    assert trial.edit(metrics=[BUY, *metrics])["health"]["warnings"] == [
        "Nothing has counted for step, and 20 events came without the step 'crat' before them. "
        "Check that name.",
        "Nothing has counted for shoes, and 20 events failed its `where`. "
        "Check the property's name and value.",
    ]
    malformed = trial.put(metrics=[BUY | {"where": {"attribute": "kind"}}])
    refused(malformed, 400, "a rule is", "where")
    assert "targeting" not in malformed.text


def test_a_longer_window_takes_in_what_the_counters_refused(journalled):
    trial, subjects = RecountedTrial(journalled, metrics=[BUY | {"window": "PT1S"}]), people(10)
    trial.enrol(subjects)
    assert trial.track_all(subjects[:6], timestamp=stamp(time.time() + 60))["unmatched"] == 6
    status = trial.edit(metrics=[BUY])
    assert sums(status, "buy", "conversions") == (6,)
    assert status["metrics"][0]["uncounted"]["window_closed"] == 0
    assert status["decision"]["changed_rules"] == ["the primary metric buy was changed"]


def test_new_kinds_and_added_segments_come_from_the_journal(journalled):
    trial, french, german = RecountedTrial(journalled, segments=["plan"]), people(30), people(20)
    trial.enrol(french, attributes={"plan": "free", "country": "fr", "browser": "a"})
    trial.enrol(german, attributes={"plan": "pro", "country": "de", "browser": "b"})
    trial.track_all(french[:12] + german[:3])
    trial.send("load", french, value=1)
    trial.send("load", german, value=9)
    load = {"key": "load", "type": "quantile", "quantile": 0.5, "event": trial.named("load")}
    status = trial.edit(metrics=[BUY, load], segments=["country", "plan", "browser", "new_or_returning"])

    found = {
        (one["attribute"], one["value"]): (
            one["subjects"],
            *sums(one, "buy", "conversions"),
            {variant["mean"] for variant in one["metrics"][1]["variants"]},
        )
        for one in status["segments"]
    }
    assert found["country", "fr"] == found["plan", "free"] == (30, 12, {1})
    assert found["country", "de"] == found["plan", "pro"] == (20, 3, {9})
    assert found["browser", None][:2] == found["new_or_returning", "new"][:2] == (50, 15)
    [warning] = status["health"]["warnings"]
    assert "The segment browser covers only the subjects enrolled from" in warning
    assert trial.send("load", french[:1], value=1)["deferred"] == 1

    refused(trial.put(segments=["country"]), 409, "'plan'", "from the start")
    refused(trial.put(policy={"type": "thompson", "by": "country"}), 409, "`policy.by`", "added")
    assert {one["attribute"] for one in trial.edit(segments=["plan"])["segments"]} == {"plan"}


def test_a_metric_can_be_added_after_the_stop_but_not_to_an_archive(journalled):
    trial, subjects = RecountedTrial(journalled), people(20)
    trial.enrol(subjects)
    trial.send("seen", subjects[:7])
    time.sleep(0.01)
    trial.do("stop")
    time.sleep(0.01)
    trial.send("seen", subjects[7:])
    status = trial.edit(metrics=[BUY, {"key": "seen", "event": trial.named("seen")}])
    assert sums(status, "seen", "subjects", "conversions") == (20, 7)
    trial.do("archive")
    refused(trial.put(metrics=[BUY]), 409, "archived")
    refused(trial.put(exclude=[{"subjects": subjects[:1], "why": "Ours"}]), 409, "`exclude`", "archived")


def test_an_event_from_before_its_link_is_added_to_the_live_counters(journalled):
    trial, (cookie, login, other) = RecountedTrial(journalled, metrics=[BUY | {"type": "value"}]), people(3)
    trial.enrol([cookie, other])
    assert trial.track(login, value=30) == "unmatched"
    time.sleep(0.01)
    ok(journalled.backend.post("/v1/links", json={"subject": login, "same_as": cookie}))
    wait_for(lambda: trial.sum("total") == 30, 60)
    assert trial.metric()["uncounted"]["not_enrolled"] == 0
    trial.track(other, value=5)
    assert sums(trial.status(), "buy", *FIGURES) == (2, 2, 35)
    ok(journalled.admin.request("DELETE", "/v1/subjects", json={"subject": login}))
    assert sums(trial.status(), "buy", *FIGURES) == (1, 1, 5)


def test_covariates_come_by_themselves_and_the_totals_stay_live(journalled):
    trial, subjects = RecountedTrial(journalled, metrics=[BUY | {"type": "count"}]), people(400)
    trial.track_all(subjects[:200], timestamp=stamp(time.time() - 3600))
    time.sleep(0.01)
    trial.enrol(subjects)
    trial.track_all(subjects[20:220])
    wait_for(lambda: (trial.metric()["comparisons"][0]["variance_removed"] or 0) > 0.55, 60)
    trial.enrol(newcomers := people(5))
    trial.track_all(newcomers)
    assert sums(trial.status(), "buy", *FIGURES) == (405, 205, 205)


@pytest.mark.parametrize(
    "change",
    [
        {"metrics": [BUY | {"window": "P1D"}]},
        {"metrics": [BUY, {"key": "paid", "after": "buy"}]},
        {"metrics": [BUY, {"key": "load", "type": "mean"}]},
        {"segments": ["country"]},
        {"segments": ["new_or_returning"]},
        {"exclude": [{"subjects": ["staff"], "why": "Ours"}]},
    ],
)
def test_without_a_journal_the_refusal_names_the_option(server, change):
    trial = Trial(server)
    trial.assign_all(people(2))
    refused(trial.put(**change), 409, "`--journal`")
