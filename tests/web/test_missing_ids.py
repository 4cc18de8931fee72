"""What a program sends when it has no id is no id, in any field and on any route."""

import sys
import uuid

import pytest

from allocator import Client
from allocator.model.subject_ids import is_missing
from allocator_client.outbox import Outbox
from tests.support.trial import Trial, ok, people, refused

STAND_INS = [
    *(
        "undefined",
        "null",
        "NULL",
        "None",
        "nil",
        "<nil>",
        "NaN",
        "nan",
        "<NA>",
        "(null)",
        '"null"',
        " null ",
    ),
    *(
        "[object Object]",
        "{}",
        "%!s(<nil>)",
        "<no value>",
        "Optional.empty",
        "AnonymousUser",
        " ",
        "\u00a0\t",
    ),
    *(str(uuid.UUID(int=0)), uuid.UUID(int=0).hex, f"{{{uuid.UUID(int=0)}}}"),
]
REVENUE = [{"key": "buy"}, {"key": "revenue", "type": "value"}]


@pytest.mark.parametrize("real", [0, "0", "007", "nancy", "null-island", "user_None1", "(7)", "名", -1])
def test_a_real_id_is_not_taken_for_one(real):
    assert not is_missing(real)


def test_as_a_subject_it_enrols_nobody_and_costs_a_batch_nothing(server):
    trial, [real] = Trial(server), people(1)
    for junk in STAND_INS:
        refused(
            server.anyone.post("/v1/assign", json={"experiment": trial.key, "subject": junk}), 400, "no id"
        )
        refused(server.anyone.post("/v1/events", json={"subject": junk, "event": trial.event}), 400, "no id")
        for path in ("/ofrep/v1/evaluate/flags", f"/ofrep/v1/evaluate/flags/{trial.key}"):
            answer = server.anyone.post(path, json={"context": {"targetingKey": junk}})
            assert (answer.status_code, answer.json()["errorCode"]) == (400, "TARGETING_KEY_MISSING")
    *nobodies, somebody = trial.assign_all([*STAND_INS, real])
    assert {(one["reason"], one["variant"]) for one in nobodies} == {("anonymous", "control")}
    assert somebody["reason"] == "assigned"
    receipt = trial.track_all([*STAND_INS, real])
    assert (receipt["counted"], receipt["unmatched"]) == (1, len(STAND_INS))
    assert trial.counts() == (1, 1)
    assert trial.metric()["uncounted"]["not_enrolled"] == len(STAND_INS)


@pytest.mark.parametrize("junk", ["undefined", "", "<nil>"])
def test_as_same_as_it_links_nobody_and_the_purchase_counts(server, junk):
    trial, subjects = Trial(server), people(40)
    assert trial.reasons(subjects[:20], same_as=junk) == {"assigned": 20}
    assert trial.reasons(subjects[20:]) == {"assigned": 20}
    assert trial.track_all(subjects[1:], same_as=junk)["counted"] == 39
    ok(server.anyone.post("/v1/events", json={"subject": subjects[0], "event": trial.event, "same_as": junk}))
    assert trial.counts() == (40, 40)
    assert Trial(server).reasons(subjects) == {"assigned": 40}
    for field, other in (("subject", "same_as"), ("same_as", "subject")):
        refused(server.backend.post("/v1/links", json={field: junk, other: subjects[0]}), 400, field)


def test_a_guest_counts_under_the_other_id(server):
    trial, cookies = Trial(server), people(3)
    for cookie in cookies:
        assert trial.assign("None", same_as=cookie)["reason"] == "assigned"
        assert trial.track("None", same_as=cookie) == "counted"
    assert trial.reasons(cookies) == {"returning": 3}
    assert trial.counts() == (3, 3)


def test_as_an_events_id_it_makes_no_order_a_duplicate(server):
    trial = Trial(server, metrics=REVENUE)
    trial.assign(1)
    assert [trial.track(1, value=5, id=junk) for junk in ("undefined", "undefined", "")] == ["counted"] * 3
    assert trial.sum("total", "revenue") == 15
    refund = {"subject": 1, "event": trial.event, "value": -5, "id": "null"}
    refused(server.backend.post("/v1/events", json=refund), 400, "refund", "`id`")


def test_the_python_client_gives_such_an_event_an_id_so_that_a_retry_counts_once(server, monkeypatch):
    queued = []
    monkeypatch.setattr(Outbox, "add", lambda _, event: queued.append(event))
    with Client(server.url, server.server_token) as client:
        for junk in ("None", uuid.UUID(int=0), float("nan")):
            client.track(1, "buy", 5, id=junk)
    assert len({event.id for event in queued if not is_missing(event.id)}) == 3


def test_what_release_0_1_0_stored_under_one_can_be_erased(server, start_server, redis_url):
    lax = "import allocator.model.subject_ids as ids; ids._STAND_INS = ()\n"
    lax += "from allocator.cli.main import main; main()"
    old = start_server("--redis-url", redis_url, program=(sys.executable, "-c", lax))
    trial = Trial(old)
    trial.assign("undefined")
    trial.server = server
    assert (trial.track_all(["undefined", "null"])["unmatched"], trial.counts()) == (2, (1, 0))
    ok(trial.server.admin.request("DELETE", "/v1/subjects", json={"subject": "undefined"}))
    assert trial.counts() == (0, 0)
