"""Nothing here polls the status while it waits: the monitor must act by itself."""

import random
import time

import pytest
from standardwebhooks import Webhook

from tests.support.receiver import receiving
from tests.support.trial import Trial, ok, people
from tests.support.waiting import wait_for

SHORT = [{"key": "buy", "window": "PT2S"}]


def visit(trial, count, rates, **fields):
    """Each variant's subjects convert at its rate, evenly spread. Returns the variants."""
    subjects = people(count)
    variants = trial.variants(subjects, **fields)
    for variant, rate in rates.items():
        own = [subject for subject, given in zip(subjects, variants, strict=True) if given == variant]
        trial.track_all(own[: round(rate * len(own))])
    return variants


def document(trial):
    return ok(trial.server.admin.get(trial.path))


def share_of_green(trial, **fields):
    return trial.variants(people(300), record=False, **fields).count("green") / 300


@pytest.fixture
def receiver():
    """Answers the first delivery with a 500, and later ones with a 204."""
    with receiving(refusals=1) as receiver:
        yield receiver


@pytest.mark.parametrize("policy", ["thompson", "epsilon_greedy"])
def test_a_bandit_follows_the_primary_metric_by_itself(server, key, policy):
    trial = Trial(server, policy={"type": policy}, metrics=[{"key": "buy"}, {"key": "other", "event": key}])
    subjects = people(600)
    variants = dict(zip(subjects, trial.variants(subjects), strict=True))
    trial.track_all([subject for subject in subjects if variants[subject] == "control"], event=key)
    trial.track_all([subject for subject in subjects[:300] if variants[subject] == "green"])
    wait_for(lambda: share_of_green(trial) > 0.85)
    visit(trial, 2000, {"green": 0.5})
    assert not trial.status()["health"]["sample_ratio"]["alarm"]


def test_a_bandit_by_segment_learns_each_ones_best(server):
    trial = Trial(server, policy={"type": "thompson", "by": "device"}, segments=["device"])
    phone, desk = {"attributes": {"device": "phone"}}, {"attributes": {"device": "desk"}}
    subjects = people(800)
    requests = [
        {"experiment": trial.key, "subject": subject, **(phone, desk)[number % 2]}
        for number, subject in enumerate(subjects)
    ]
    answers = ok(server.backend.post("/v1/assign/batch", json=requests))
    liked = ["green", "control"] * 400
    trial.track_all(
        [s for s, answer, like in zip(subjects, answers, liked, strict=True) if answer["variant"] == like]
    )
    wait_for(lambda: share_of_green(trial, **phone) > 0.9 and share_of_green(trial, **desk) < 0.1)
    visit(trial, 400, {"green": 0.6}, **phone)
    assert not trial.status()["health"]["sample_ratio"]["alarm"]


def test_a_drifting_bandit_without_a_difference_finds_none(server):
    # An alpha this small keeps chance out of the test; pooled counts would still be fooled by the drift.
    trial, chance = Trial(server, policy={"type": "thompson"}, analysis={"alpha": 1e-5}), random.Random(1)
    for step in range(20):
        subjects, epoch = people(400), trial.status()["epoch"]
        trial.assign_all(subjects)
        trial.track_all([subject for subject in subjects if chance.random() < 0.02 + 0.04 * step])
        if step < 8:
            wait_for(lambda epoch=epoch: trial.assign("probe", record=False)["epoch"] > epoch)
        assert not trial.metric()["comparisons"][0]["sequential"]["significant"]
    assert trial.status()["subjects"] == 8000


def test_a_winner_ships_itself_and_is_announced_once(server, start_server, redis_url, receiver):
    start_server("--redis-url", redis_url)  # a second monitor
    url, deliveries = receiver
    trial = Trial(server, metrics=SHORT, auto_stop=True, webhook=url)
    visit(trial, 1000, {"control": 0.1, "green": 0.5})
    wait_for(lambda: len(deliveries) >= 3)
    time.sleep(1.5)

    verifier = Webhook(ok(server.admin.get("/v1/tokens"))["webhook_secret"])
    refused, other, retry = (verifier.verify(*delivery) for delivery in deliveries)
    assert refused == retry
    assert len({headers["webhook-id"] for _, headers in deliveries}) == 2
    first, stop = sorted([refused, other], key=lambda message: message["type"])
    assert (first["type"], stop["type"]) == ("experiment.decision", "experiment.stopped")
    assert (stop["data"]["winner"], stop["data"]["stopped_by"]) == ("green", "auto_stop")
    assert (first["data"]["experiment"], first["data"]["action"]) == (trial.key, "ship")
    assert (document(trial)["state"], document(trial)["winner"]) == ("stopped", "green")
    assert trial.status()["decision"]["action"] == "ship"


def test_a_harmed_guardrail_is_announced_and_nothing_ships(server, receiver):
    url, deliveries = receiver
    secret = "whsec_" + "c2VjcmV0" * 4
    guardrail = {"key": "crash", "guardrail": True, "goal": "decrease", "window": "PT2S"}
    webhook = {"url": url, "secret": secret}
    trial = Trial(server, metrics=[*SHORT, guardrail], auto_stop=True, auto_rollback=False, webhook=webhook)
    visit(trial, 1000, {"control": 0.1, "green": 0.5})
    wait_for(lambda: deliveries)
    message = Webhook(secret).verify(*deliveries[0])
    assert (message["type"], message["data"]["alarm"]) == ("experiment.alarm", "guardrail:crash")
    time.sleep(3)
    assert (document(trial)["state"], trial.status()["decision"]["action"]) == ("running", "investigate")


def test_stopping_while_windows_are_open_never_ships(server):
    trial = Trial(server, metrics=[{"key": "buy", "window": "PT3S"}])
    visit(trial, 1000, {"control": 0.1, "green": 0.5})
    trial.do("stop")
    time.sleep(3.2)
    assert trial.status()["decision"]["action"] == "leading"


def test_a_short_bandit_ends_with_its_leader_and_archives_itself(server):
    trial = Trial(server, policy={"type": "thompson"}, ends_after="PT3S", archive_after="PT0.5S")
    visit(trial, 200, {"control": 0.1, "green": 0.3})
    wait_for(lambda: document(trial)["state"] == "archived")
    assert trial.assign("late")["variant"] == "green"
    assert trial.counts()[0] == 200


def test_a_bandit_does_not_end_on_a_leader_whose_margin_is_open(server, key):
    guardrail = {"key": "crash", "event": key, "guardrail": True, "goal": "decrease", "margin": 0.01}
    trial = Trial(server, policy={"type": "thompson"}, metrics=[{"key": "buy"}, guardrail])
    visit(trial, 400, {"control": 0.1, "green": 0.5})
    subjects = people(200)
    trial.assign_all(subjects)
    trial.track_all(subjects[::2], event=key)
    ok(trial.put(ends_after="PT0.1S"))
    wait_for(lambda: document(trial)["state"] == "stopped")
    assert trial.assign("late")["variant"] == "control"
