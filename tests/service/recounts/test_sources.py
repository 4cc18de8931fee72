"""One address without a token, beside honest visitors, on a real server."""

import json
import time
from itertools import count, takewhile

import pytest

from tests.support.receiver import receiving
from tests.support.recounted import RecountedTrial
from tests.support.server import Server
from tests.support.trial import ok, people
from tests.support.waiting import wait_for

FORGER = "203.0.113.7"
_addresses = count()


@pytest.fixture(scope="module")
def journalled(tmp_path_factory):
    shared = Server(tmp_path_factory.mktemp("proxied"), "--trusted-proxy", "127.0.0.1")
    yield shared
    shared.stop()


class Site(RecountedTrial):
    def post(self, address, path, items):
        """In batches of 100. Without an address, each batch of 10 comes from a new one."""
        answers, size = [], 100 if address else 10
        for start in range(0, len(items), size):
            sender = address or "10.0.{}.{}".format(*divmod(next(_addresses), 256))
            headers = {"X-Forwarded-For": sender}
            answers += [ok(self.server.anyone.post(path, json=items[start : start + size], headers=headers))]
        return answers

    def come(self, address, subjects, **fields):
        asked = [{"experiment": self.key, "subject": one, **fields} for one in subjects]
        variants = [one["variant"] for some in self.post(address, "/v1/assign/batch", asked) for one in some]
        pairs = list(zip(subjects, variants, strict=True))
        return {key: [one for one, variant in pairs if variant == key] for key in ("control", "green")}

    def act(self, address, subjects, event=None, **fields):
        name = self.named(event) if event else self.event
        self.post(address, "/v1/events", [{"subject": one, "event": name, **fields} for one in subjects])

    def honest(self, control, green, size=1000):
        """Through a backend, with these rates."""
        groups = self.enrol(people(size))
        self.track_all(part(groups["control"], control) + part(groups["green"], green))
        return groups

    def forge(self, address=FORGER, size=500):
        self.act(address, self.come(address, people(size))["green"])

    def suspects(self):
        return wait_for(lambda: self.status()["health"].get("sources"), 60, 0.05)

    def logged(self, words):
        return wait_for(lambda: [line for line in self.log() if words in line], 60, 0.05)[0]

    def state(self):
        return self.status()["state"]


def part(subjects, share):
    """Evenly spread, as the first few would all be of one address."""
    return [one for at, one in enumerate(subjects) if int((at + 1) * share) > int(at * share)]


def test_made_up_subjects_raise_an_alarm_and_ship_nothing(journalled):
    with receiving() as (url, deliveries):
        site = Site(journalled, auto_stop=True, webhook=url, metrics=[{"key": "buy", "window": "PT4S"}])
        for _ in range(5):  # in waves, so that a slow machine cannot push events out of their window
            groups = site.come(None, people(200))
            site.act(None, part(groups["control"], 0.12) + part(groups["green"], 0.08))
        site.forge()
        forged = time.time()
        (found,) = site.suspects()
        assert (found["subjects"], found["metric"], found["variant"]) == (500, "buy", "green")
        assert found["share"] == pytest.approx(1 / 3)
        assert found["lift"] > 3
        assert -0.5 < found["lift_without"] < -0.2
        assert found["source"] in site.logged("Alarm: without a token")
        time.sleep(max(0, forged + 6 - time.time()))  # every window has closed

        status = site.status()
        decision = status["decision"]
        assert (status["state"], decision["action"], decision["reason"]) == (
            "running",
            "investigate",
            "suspect_source",
        )
        assert f"the source {found['source']} sent 33" in decision["summary"]
        assert f"allocator exclude {site.key} --source {found['source']}" in status["health"]["warnings"][0]
        assert found["source"] in journalled.admin.get(f"{site.path}/report").text
        listed = next(
            one
            for one in ok(journalled.admin.get("/v1/experiments"))["experiments"]
            if one["key"] == site.key
        )
        assert (listed["alarms"], listed["leader"]) == (["suspect_source"], None)
        (message,) = (
            json.loads(body) for body, _ in wait_for(lambda: deliveries, 60) if b"suspect_source" in body
        )
        assert message["data"]["sources"][0]["exclude"] == found["exclude"]
        assert not any(b"experiment.decision" in body for body, _ in deliveries)

    status = site.edit(exclude=[found["exclude"]])
    assert status["subjects"] == 1000
    assert "sources" not in status["health"]
    assert "changed_rules" not in status["decision"]


def test_the_true_winner_ships_by_itself_once_the_named_source_is_excluded(journalled):
    site = Site(journalled, auto_stop=True, metrics=[{"key": "buy", "window": "PT3S"}])
    groups = site.honest(0.1, 0.3)
    site.act(FORGER, groups["control"])  # for subjects that the backend enrolled
    (found,) = site.suspects()
    assert found["subjects"] == 0
    assert found["lift"] < 0 < found["lift_without"]
    assert site.state() == "running"
    site.edit(exclude=[found["exclude"]])
    wait_for(lambda: site.state() == "stopped", 60)
    assert site.status()["winner"] == "green"


def test_excluding_a_source_that_no_alarm_named_is_a_changed_rule(journalled):
    site = Site(journalled)
    site.honest(0.1, 0.1, 100)
    assert site.edit(exclude=[{"source": "0000", "why": "a hunch"}])["decision"]["changed_rules"]


def test_false_harm_is_not_rolled_back_and_true_harm_is(journalled):
    site = Site(journalled)
    error = {"key": "error", "event": site.named("error"), "guardrail": True, "goal": "decrease"}
    site.edit(auto_rollback=True, metrics=[{"key": "buy"}, error])
    groups = site.honest(0.1, 0.1)
    site.send("error", part(groups["control"], 0.05) + part(groups["green"], 0.05))
    site.act(FORGER, groups["green"][-300:], "error")
    assert site.suspects()[0]["metric"] == "error"
    site.logged("Alarm: without a token")
    assert site.status()["decision"]["reason"] == "suspect_source"
    assert not any(one.get("disabled") for one in site.status()["variants"])

    site.send("error", part(groups["green"], 0.4))
    site.logged("Disabled green")
    since = takewhile(lambda line: "without a token" not in line, site.log())
    assert any("Alarm" in line and "the guardrail error" in line for line in since)


@pytest.mark.extra
@pytest.mark.parametrize("policy", ["thompson", "adaptive", "top_two", "epsilon_greedy"])
def test_a_bandit_recovers_and_does_not_follow_again(journalled, policy):
    site = Site(journalled, policy={"type": policy})
    groups = site.honest(0.3, 0.1, 600)

    def control_leads():
        return site.status()["variants"][0]["weight"] >= 0.45

    wait_for(lambda: site.status()["epoch"] > 0 and control_leads(), 60)
    site.act(FORGER, groups["green"])
    site.enrol(people(100))  # which fills an epoch
    site.logged("Alarm: without a token")
    assert control_leads()
    epoch = site.status()["epoch"]
    site.enrol(people(200))
    wait_for(lambda: site.status()["epoch"] > epoch, 60)
    assert control_leads()


@pytest.mark.extra
def test_a_ramp_is_held(journalled):
    site = Site(journalled, ramp=[{"traffic": 0.9, "for": "PT3S"}, {"traffic": 1}])
    site.honest(0.1, 0.1)
    site.forge()
    site.logged("Held the ramp")
    assert site.status()["ramp"]["step"] == 1


@pytest.mark.extra
@pytest.mark.parametrize("office", [0.3, 1])
def test_an_office_or_an_undeclared_proxy_holds_up_no_verdict(journalled, office):
    site = Site(journalled, auto_stop=True, metrics=[{"key": "buy", "window": "PT3S"}])
    groups = site.come("198.51.100.1", people(round(1000 * office)))
    site.act("198.51.100.1", part(groups["control"], 0.1) + part(groups["green"], 0.3))
    if office < 1:
        site.honest(0.1, 0.3, 700)
    wait_for(lambda: site.state() == "stopped", 60)
    assert site.status()["winner"] == "green"
    assert not any("Alarm" in line for line in site.log())
