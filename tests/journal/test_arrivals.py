"""The latest events and their outcomes, on a real server."""

import subprocess
import time

from allocator import Client
from allocator.counts.log import Reason
from allocator.present.labels import NOT_COUNTED
from tests.support.server import ALLOCATOR
from tests.support.trial import Trial, ok, people, refused, stamp
from tests.support.waiting import wait_for

SHOES = {"attribute": "kind", "equals": "shoes"}


def latest(trial, count, **query):
    """Oldest first, once that many have been drained."""

    def read():
        found = ok(trial.server.admin.get(f"{trial.path}/arrivals", params=query))
        return found[::-1] if len(found) == count else None

    return wait_for(read, 30)


def reasons(arrival):
    return {one["metric"]: one.get("reason") for one in arrival["outcomes"]}


def test_each_event_says_whether_it_counted_and_why_not(journalled):
    metrics = [{"key": "buy"}, {"key": "revenue", "type": "value"}, {"key": "shoes", "where": SHOES}]
    trial, (cookie, login, stranger) = Trial(journalled, metrics=metrics), people(3)
    trial.assign(cookie)
    trial.track_all([cookie], timestamp=stamp(time.time() - 60))
    trial.track_all([login], same_as=cookie, id="order-1", value=20, properties={"kind": "hats"})
    trial.track_all([cookie], id="order-1", value=20, properties={"kind": "hats"})
    ok(journalled.anyone.post("/v1/events", json={"subject": cookie, "event": trial.event, "value": 9}))
    trial.track_all([stranger], properties={"kind": "shoes"})
    trial.track_all([cookie], experiment="another")
    trial.track_all([login], id="refund-1", value=-5, refund_of="order-1")
    trial.track_all([cookie], event="misspelt")

    found = latest(trial, 8)
    assert list(map(reasons, found)) == [
        {"buy": "before_enrolment", "revenue": "before_enrolment", "shoes": "filtered"},
        {"buy": None, "revenue": None, "shoes": "filtered"},
        {"buy": "duplicate", "revenue": "duplicate", "shoes": "filtered"},
        {"buy": "duplicate", "revenue": "needs_server_token", "shoes": "filtered"},
        dict.fromkeys(["buy", "revenue", "shoes"], "not_enrolled"),
        dict.fromkeys(["buy", "revenue", "shoes"], "other_experiment"),
        {"buy": "refund", "revenue": None, "shoes": "refund"},
        {},
    ]
    assert (found[1]["value"], found[1]["properties"]) == (20, {"kind": "hats"})
    assert [one["with_token"] for one in found[2:4]] == [True, False]
    assert found[4]["outcomes"][0]["why"] == "The subject was not in the experiment"
    assert [one["event"] for one in latest(trial, 1, event="misspelt")] == ["misspelt"]
    assert cookie not in str(found)

    shown = subprocess.check_output([*ALLOCATOR, "events", trial.key], env=journalled.env, text=True)
    assert "revenue: Sent without the server token" in shown
    assert "No metric listens to it" in shown


def test_the_names_and_properties_that_were_sent_are_listed(journalled):
    trial, (one, two) = Trial(journalled), people(2)
    trial.track_all([one, two], value=3, properties={"kind": "shoes", "sale": True})
    trial.track_all([one], properties={"kind": "hats"})
    made_up = [{"subject": one, "event": "a stranger's"}] * 50
    ok(journalled.anyone.post("/v1/events", json=made_up))
    latest(trial, 50, event="a stranger's")

    with Client(journalled.url, journalled.admin_token) as client:
        names = [one.event for one in client.seen_events()]
        [seen] = client.seen_events(event=trial.event)
        assert client.seen_events(event="never sent") == []
    assert names.index(trial.event) < names.index("a stranger's")
    assert (seen.count, seen.with_token, seen.has_values) == (3, 3, True)
    assert {one.name: one.examples for one in seen.properties} == {
        "kind": ["shoes", "hats"],
        "sale": ["true"],
    }


def test_every_reason_has_its_words():
    assert {reason.name.lower() for reason in Reason} <= NOT_COUNTED.keys()


def test_without_a_journal_the_answer_names_the_option(start_server):
    server = start_server("--journal", "off")
    refused(server.admin.get("/v1/events/seen"), 409, "--journal")
    refused(server.admin.get(f"{Trial(server).path}/arrivals"), 409, "--journal")
