"""What visitors may not know yet."""

import time

import pytest

from tests.support.receiver import receiving
from tests.support.repairs import document, flags, heard, log, stranger, variants
from tests.support.trial import Trial, ok, people, refused, stamp
from tests.support.waiting import wait_for

SECRET = variants(a="The minister resigns", b="She is gone")
CONTEXT = {"context": {"targetingKey": "ann"}}


def all_answers(client, key):
    """To every way of asking, with the key taken out."""
    ask = {"experiment": key, "subject": "ann"}
    odd = [{}, {"record": False}, {"epoch": 0}, {"subject": "undefined"}, {"user_agent": "Googlebot/2.1"}]
    if "authorization" not in client.headers:
        odd += [
            {"force": "b"},
            {"force": "z"},
            {"force": "b", "preview_key": "guess"},
            {"covariates": {"x": 1}},
        ]
    calls = [("/v1/assign", ask | one) for one in odd] + [
        ("/v1/assign/batch", [ask, ask | one]) for one in odd
    ]
    calls += [(f"/ofrep/v1/evaluate/flags/{key}", CONTEXT), ("/v1/events", ask | {"event": f"buy {key}"})]
    answers = [client.post(path, json=body) for path, body in calls]
    return [(one.status_code, one.text.replace(key, "KEY")) for one in answers]


@pytest.mark.parametrize("server_only", [False, True])
def test_a_draft_is_answered_like_no_experiment_at_all(server, key, server_only):
    trial = Trial(server, variants=SECRET, state="draft", server_only=server_only)
    for client in (server.anyone, server.backend):
        assert all_answers(client, trial.key) == all_answers(client, key)
        assert trial.key not in flags(client)


def test_a_draft_has_preview_links_and_starts_by_hand(server):
    trial = Trial(server, variants=SECRET, state="draft")
    link = ok(server.admin.get(f"{trial.path}/preview"))
    assert ok(stranger(trial, "ann", force="b", **link))["payload"] == "She is gone"
    assert trial.assign("ann", force="b")["payload"] == "She is gone"
    for action in ("pause", "stop", "restart"):
        refused(server.admin.post(f"{trial.path}/{action}"), 409, "draft")
    assert ok(trial.put(variants=variants(x=1, y=2)))["state"] == "draft"
    assert trial.do("resume")["state"] == "running"
    assert trial.reasons(people(5)) == {"assigned": 5}
    refused(trial.put(state="draft"), 409, "has started")


def test_it_starts_on_time_and_the_same_file_changes_nothing_before_or_after(server):
    start = time.time() + 1.5
    with receiving() as (url, deliveries):
        trial = Trial(server, variants=SECRET, state="running", starts_at=stamp(start), webhook=url)
        assert ok(trial.put(state="running"))["state"] == "draft"
        wait_for(lambda: stranger(trial, "ann").is_success)
        assert time.time() >= start
        wait_for(lambda: heard(deliveries, "started"))
    assert ok(trial.put(state="draft"))["state"] == "running"
    refused(trial.put(starts_at=stamp(start + 3600)), 409, "has started")
    assert log(trial) == ["Created as a draft", "Started, as `starts_at` has come"]


def test_a_file_does_not_take_back_an_early_start(server):
    trial = Trial(server, starts_at=stamp(time.time() + 3600))
    trial.do("resume")
    assert ok(trial.put())["state"] == document(trial)["state"] == "running"


@pytest.mark.parametrize("closed", [{"traffic": 0}, {"state": "paused"}])
def test_a_stranger_gets_no_payload_that_was_never_served(server, closed):
    trial = Trial(server, variants=SECRET, **closed)
    said = str(all_answers(server.anyone, trial.key))
    assert trial.key not in flags(server.anyone)
    assert "minister" not in said
    assert "gone" not in said
    assert server.anyone.post(f"/ofrep/v1/evaluate/flags/{trial.key}", json=CONTEXT).status_code == 404
    assert trial.assign("ann")["payload"] == "The minister resigns"

    ok(trial.put(traffic=1, state="running"))
    trial.assign("bob")
    ok(trial.put(traffic=0))  # The control is public by now, and pages depend on it.
    assert ok(stranger(trial, "ann"))["payload"] == "The minister resigns"
