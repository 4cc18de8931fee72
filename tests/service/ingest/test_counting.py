"""Any order of requests must leave the counts that a plain model of the rules gives."""

import uuid

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.trial import Trial, ok

METRICS = [{"key": "buy"}, {"key": "orders", "type": "count"}, {"key": "revenue", "type": "value", "cap": 50}]
SUBJECTS = st.integers(0, 3)
ORDERS = st.tuples(SUBJECTS, st.sampled_from([None, "a", "b"]), st.sampled_from([0, 1.5, 40]))
REFUNDS = st.tuples(SUBJECTS, st.just("refund"), st.just(-40))


class Person:
    def __init__(self, variant):
        self.variant, self.bought, self.orders, self.revenue, self.seen = variant, 0, 0, 0, set()

    def hear(self, name, value, trusted):
        """Whether the event changed anything. A browser's copy must not block the backend's revenue."""
        metrics = {"orders"} if value >= 0 else set()
        metrics |= {"revenue"} if trusted else set()
        new = {metric for metric in metrics if name is None or (name, metric) not in self.seen}
        self.seen |= {(name, metric) for metric in new}
        self.orders += "orders" in new
        before = self.revenue
        self.revenue = max(0, before + value * ("revenue" in new))
        self.bought = min(self.orders, 1)
        return bool(new) and (value >= 0 or self.revenue < before)


class Counting(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        self.server, self.trial, self.prefix = server, Trial(server, metrics=METRICS), uuid.uuid4().hex
        self.people, self.state, self.aliases = {}, "running", {}

    def name(self, subject, by_alias=False):
        return self.aliases[subject] if by_alias and subject in self.aliases else f"{self.prefix}-{subject}"

    @initialize()
    def enrol_two(self):
        self.assign([0, 1], True, False)

    @rule(subjects=st.lists(SUBJECTS, min_size=1, max_size=3), record=st.booleans(), by_alias=st.booleans())
    def assign(self, subjects, record, by_alias):
        answers = self.trial.assign_all([self.name(one, by_alias) for one in subjects], record=record)
        for subject, answer in zip(subjects, answers, strict=True):
            if subject in self.people:
                assert (answer["reason"], answer["variant"]) == ("returning", self.people[subject].variant)
            elif self.state == "paused":
                assert answer["reason"] == "paused"
            else:
                assert answer["reason"] == ("assigned" if record else "preview")
                if record:
                    self.people[subject] = Person(answer["variant"])

    @rule(
        events=st.lists(ORDERS | REFUNDS, min_size=1, max_size=5),
        trusted=st.booleans(),
        by_alias=st.booleans(),
    )
    def send(self, events, trusted, by_alias):
        body = [
            {"subject": self.name(subject, by_alias), "event": self.trial.event, "id": name, "value": value}
            for subject, name, value in events
        ]
        receipt = ok((self.server.backend if trusted else self.server.anyone).post("/v1/events", json=body))
        counted = sum(one in self.people and self.people[one].hear(*event, trusted) for one, *event in events)
        assert receipt.get("counted") == (counted if trusted else None)

    @rule(subject=SUBJECTS)
    def link(self, subject):
        self.aliases[subject] = f"{self.prefix}-account-{subject}"
        ok(
            self.server.backend.post(
                "/v1/links", json={"subject": self.aliases[subject], "same_as": self.name(subject)}
            )
        )

    @precondition(lambda self: len(self.people) > 1)
    @rule(subject=SUBJECTS, by_alias=st.booleans())
    def erase(self, subject, by_alias):
        self.check_the_status()
        ok(
            self.server.admin.request(
                "DELETE", "/v1/subjects", json={"subject": self.name(subject, by_alias)}
            )
        )
        self.people.pop(subject, None)
        self.aliases.pop(subject, None)

    @rule()
    def pause_or_resume(self):
        self.state = self.trial.do("pause" if self.state == "running" else "resume")["state"]

    @rule(weight=st.integers(0, 3))
    def reweight(self, weight):
        ok(self.trial.put(variants=[{"key": "control"}, {"key": "green", "weight": weight}]))

    @rule()
    def check_the_status(self):
        """It costs more than all the other steps. A wrong count stays wrong until an erasure or the end."""
        for buy, orders, revenue in zip(
            *(one["variants"] for one in self.trial.status()["metrics"]), strict=True
        ):
            own = [person for person in self.people.values() if person.variant == buy["key"]]
            assert (buy["subjects"], buy["conversions"]) == (len(own), sum(person.bought for person in own))
            assert orders["total"] == sum(person.orders for person in own)
            assert revenue["total"] == sum(max(-50, min(50, person.revenue)) for person in own)

    def teardown(self):
        try:
            self.check_the_status()
        finally:
            ok(self.server.admin.delete(self.trial.path))


def test_counts_follow_the_model(server):
    seeded = settings(
        max_examples=60,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Counting(server), settings=seeded)
