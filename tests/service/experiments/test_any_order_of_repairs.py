"""Whatever is repaired, on either of two servers: nobody moves unless told to, and the counts add up."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.repairs import document, flags, log
from tests.support.trial import Trial, ok, people
from tests.support.waiting import wait_for

PLACES = st.integers(0, 5)
LAST_STEPS = [{"traffic": 0.7, "for": "P1D"}, {"traffic": 1}]
# Lines that the monitor writes in its own time. The log has one other line for each change that is made here.
REMARKS = ("Held the ramp", "The ramp goes on", "Alarm")


def running(machine):
    return not machine.stopped


def enrolling(machine):
    return not (machine.stopped or machine.paused)


def not_archived(machine):
    return not machine.archived


class Repairing(RuleBasedStateMachine):
    def __init__(self, servers, done):
        super().__init__()
        self.servers, self.payloads, self.disabled = list(servers), {"a": 0, "b": 0}, set()
        self.own_server, self.done = servers[1], done
        self.paused = self.archived = self.retired = False
        self.holdout = self.broken = 0
        self.everyone, self.earlier_phases, self.changes = [], [], 1
        self.begin_phase()

    def begin_phase(self):
        self.variant, self.bought, self.set_aside = {}, set(), set()
        self.stopped, self.winner, self.disabled_at_stop = False, None, set()

    def definition(self):
        return [{"key": key, "payload": payload} for key, payload in self.payloads.items()]

    def key_at(self, place, first=0):
        keys = list(self.payloads)[first:]
        return keys[place % len(keys)]

    def begin_trial(self, key):
        self.set_aside |= {subject for subject, variant in self.variant.items() if variant == key}

    def changed(self):
        """The next step goes to the other server, which has had no time to hear of this one."""
        self.changes += 1
        self.servers.reverse()
        self.trial.server = self.servers[0]
        self.ask(self.everyone)

    @initialize(policy=st.sampled_from(["fixed", "thompson", "adaptive"]), ramped=st.booleans())
    def create(self, policy, ramped):
        [self.error] = people(1)
        errors = {"key": "error", "event": self.error, "guardrail": True, "goal": "decrease"}
        self.trial = Trial(
            self.servers[0],
            state="draft",
            variants=self.definition(),
            metrics=[{"key": "buy"}, errors],
            policy={"type": policy},
            ramp=LAST_STEPS if ramped else None,
            auto_rollback=True,
        )
        assert self.trial.reasons(people(1)) == {"unknown_experiment": 1}
        self.trial.do("resume")
        self.changes += 1
        self.arrive()

    def ask(self, subjects):
        for subject, answer in zip(subjects, self.trial.assign_all(subjects), strict=True):
            variant, reason = answer["variant"], answer["reason"]
            assert variant not in self.disabled
            assert answer["payload"] == self.payloads[variant]
            if self.stopped:
                assert variant in ("a", self.winner)
            elif (own := self.variant.get(subject)) is not None:
                assert (variant, reason) == (
                    ("a", "disabled") if own in self.disabled else (own, "returning")
                )
            elif reason == "assigned":
                self.variant[subject] = variant
            else:
                assert (variant, reason) in (("a", "paused"), ("a", "excluded"))

    @rule()
    def arrive(self):
        self.everyone += people(6)
        self.ask(self.everyone)

    @precondition(running)
    @rule(every=st.integers(2, 4))
    def buy(self, every):
        self.trial.track_all(self.everyone[::every])
        self.bought |= self.variant.keys() & self.everyone[::every]

    @precondition(running)
    @rule()
    def append(self):
        self.payloads[f"v{len(self.payloads)}"] = 0
        ok(self.trial.put(variants=self.definition()))
        self.changed()

    @rule(place=PLACES, cosmetic=st.booleans())
    def rewrite(self, place, cosmetic):
        self.payloads[key := self.key_at(place)] += 1
        self.trial.document["variants"] = self.definition()
        ok(
            self.trial.server.admin.put(
                self.trial.path, json=self.trial.document, params={"cosmetic": cosmetic}
            )
        )
        if not (cosmetic or self.stopped or key in self.disabled):
            self.begin_trial(key)
        self.changed()

    @rule(place=PLACES)
    def disable_or_enable(self, place):
        key = self.key_at(place, first=1)
        self.trial.do(f"variants/{key}/{'enable' if key in self.disabled else 'disable'}")
        if key in self.disabled and (not self.stopped or key in self.disabled_at_stop):
            self.begin_trial(key)
            self.disabled_at_stop.discard(key)
        self.disabled ^= {key}
        self.changed()

    @rule()
    def apply_the_same_file(self):
        before = document(self.trial)
        assert ok(self.trial.put()) == before

    @precondition(running)
    @rule()
    def pause_or_resume(self):
        self.trial.do("resume" if self.paused else "pause")
        self.paused = not self.paused
        self.changed()

    @precondition(lambda self: enrolling(self) and len(self.disabled) < len(self.payloads) - 1)
    @rule()
    def ramp_up(self):
        if self.trial.document["ramp"]:  # or the new one would go on from where that is
            ok(self.trial.put(ramp=None))
            self.changed()
        ok(self.trial.put(ramp=[{"traffic": 0.2, "for": "PT0.1S"}, *LAST_STEPS]))
        self.changed()
        wait_for(lambda: document(self.trial)["traffic"] == 0.7)
        self.changed()
        # Without the short step, which would run again after a restart or a new trial.
        ok(self.trial.put(ramp=LAST_STEPS))
        self.changed()
        self.done["ramp"] += 1

    @precondition(lambda self: enrolling(self) and self.broken < 2)  # so that everyone fits in one batch
    @rule(place=PLACES)
    def break_a_variant(self, place):
        """Only under a fixed split, where so many subjects are sure to prove the harm."""
        key = self.key_at(place, first=1)
        if key in self.disabled or self.trial.document["policy"]["type"] != "fixed":
            return
        newcomers = []
        while min(sum(self.variant.get(one) == side for one in newcomers) for side in ("a", key)) < 40:
            newcomers += (more := people(100))
            self.ask(more)
        self.everyone += [one for one in newcomers if one in self.variant]
        self.trial.track_all([one for one in self.variant if self.variant[one] == key], event=self.error)
        wait_for(lambda: self.trial.status()["variants"][list(self.payloads).index(key)].get("disabled"))
        self.disabled.add(key)
        self.changed()
        self.broken += 1
        self.done["rollback"] += 1

    @rule(share=st.sampled_from([0, 0.2, 0.5]))
    def hold_out(self, share):
        before = self.trial.variants(self.everyone) if self.stopped else None
        ok(self.trial.server.admin.put("/v1/holdout", json={"share": share}))
        self.ask(self.everyone)
        if before:  # It takes nobody off a winner that has shipped, and only a lower one gives it to more.
            moves = {
                (was, now)
                for was, now in zip(before, self.trial.variants(self.everyone), strict=True)
                if was != now
            }
            assert moves <= ({("a", self.winner)} if share < self.holdout else set())
            self.done["holdout"] += 1
        self.holdout = share

    @precondition(lambda self: self.stopped)
    @rule()
    def retire_or_reinstate(self):
        before = self.trial.variants(self.everyone)
        if not self.archived:
            self.trial.do("archive")
            self.archived = True
            self.changed()
        self.trial.do("reinstate" if self.retired else "retire")
        self.retired = not self.retired
        self.changed()
        assert (self.trial.key not in flags(self.trial.server.anyone)) == self.retired
        assert self.trial.variants(self.everyone) == before
        self.done["retirement"] += 1

    @precondition(lambda self: self.disabled)
    @rule()
    def restart_a_server(self):
        if self.done["server"] < 2:  # It takes seconds.
            before = document(self.trial)
            self.own_server.restart()
            assert ok(self.own_server.admin.get(self.trial.path)) == before
            self.ask(self.everyone)
            self.done["server"] += 1

    @rule(share=st.sampled_from([0.3, 0.6, 1]))
    def set_traffic(self, share):
        read = document(self.trial)
        if share != read["traffic"]:
            before = self.trial.variants(self.everyone)
            ok(self.trial.server.admin.put(self.trial.path, json=read | {"traffic": share}))
            self.changed()
            if self.stopped:  # A rollout moves people only in its own direction.
                moves = set(zip(before, self.trial.variants(self.everyone), strict=True))
                assert ((self.winner, "a") if share > read["traffic"] else ("a", self.winner)) not in moves

    @precondition(running)
    @rule(place=PLACES)
    def ship(self, place):
        if (key := self.key_at(place, first=1)) not in self.disabled:
            self.trial.do("stop", winner=key)
            self.stopped, self.paused, self.winner = True, False, key
            self.disabled_at_stop = set(self.disabled)
            self.changed()

    @precondition(not_archived)
    @rule()
    def restart(self):
        self.trial.do("restart")
        self.earlier_phases.append((list(self.payloads), self.variant, self.bought, self.set_aside))
        self.begin_phase()
        self.changed()

    @precondition(not_archived)
    @rule(place=PLACES)
    def erase(self, place):
        subject = self.everyone[place]
        ok(self.trial.server.admin.request("DELETE", "/v1/subjects", json={"subject": subject}))
        for _, variant, bought, set_aside in self.phases():
            variant.pop(subject, None)
            bought.discard(subject)
            set_aside.discard(subject)
        self.ask(self.everyone)

    def phases(self):
        return [*self.earlier_phases, (list(self.payloads), self.variant, self.bought, self.set_aside)]

    def teardown(self):
        if not hasattr(self, "trial"):
            return
        admin, path = self.trial.server.admin, self.trial.path
        ok(admin.put("/v1/holdout", json={"share": 0}))
        for phase, (keys, variant, bought, set_aside) in enumerate(self.phases(), 1):
            status = ok(admin.get(f"{path}/status", params={"phase": phase}))
            for key, listed, counted in zip(
                keys, status["variants"], status["metrics"][0]["variants"], strict=True
            ):
                own = {subject for subject in variant if variant[subject] == key}
                assert (listed["subjects"], listed.get("set_aside", 0)) == (len(own), len(own & set_aside))
                own -= set_aside
                assert (counted["subjects"], counted["conversions"]) == (len(own), len(own & bought))
        changes = [line for line in log(self.trial) if "Disabled" in line or not line.startswith(REMARKS)]
        assert len(changes) == self.changes
        ok(admin.delete(path))


@pytest.mark.extra
def test_nobody_moves_and_counts_follow_the_ledger(server, redis_url, start_server):
    servers, done = [server, start_server("--redis-url", redis_url)], Counter()
    seeded = settings(
        max_examples=20,
        stateful_step_count=20,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Repairing(servers, done), settings=seeded)
    assert done.keys() == {"ramp", "rollback", "holdout", "retirement", "server"}
