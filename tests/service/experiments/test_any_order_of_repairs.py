"""Whatever is repaired, on either of two servers: nobody moves unless told to, and the counts add up."""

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

from tests.support.repairs import document, log
from tests.support.trial import Trial, ok, people

PLACES = st.integers(0, 5)


def running(machine):
    return not machine.stopped


class Repairing(RuleBasedStateMachine):
    def __init__(self, servers):
        super().__init__()
        self.servers, self.payloads, self.disabled = servers, {"a": 0, "b": 0}, set()
        self.everyone, self.earlier_phases, self.changes = [], [], 1
        self.begin_phase()

    def begin_phase(self):
        self.variant, self.bought, self.set_aside = {}, set(), set()
        self.stopped, self.winner = False, None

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

    @initialize(policy=st.sampled_from(["fixed", "thompson"]), ramped=st.booleans())
    def create(self, policy, ramped):
        ramp = [{"traffic": 0.7, "for": "P1D"}, {"traffic": 1}] if ramped else None
        fields = {"variants": self.definition(), "policy": {"type": policy}, "ramp": ramp}
        self.trial = Trial(self.servers[0], state="draft", **fields)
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
        if key in self.disabled and not self.stopped:
            self.begin_trial(key)
        self.disabled ^= {key}
        self.changed()

    @rule()
    def apply_the_same_file(self):
        before = document(self.trial)
        assert ok(self.trial.put()) == before

    @precondition(running)
    @rule()
    def pause_or_resume(self):
        self.trial.do("pause" if document(self.trial)["state"] == "running" else "resume")
        self.changed()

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
            self.stopped, self.winner = True, key
            self.changed()

    @rule()
    def restart(self):
        self.trial.do("restart")
        self.earlier_phases.append((list(self.payloads), self.variant, self.bought, self.set_aside))
        self.begin_phase()
        self.changed()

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
        for phase, (keys, variant, bought, set_aside) in enumerate(self.phases(), 1):
            status = ok(admin.get(f"{path}/status", params={"phase": phase}))
            for key, listed, counted in zip(
                keys, status["variants"], status["metrics"][0]["variants"], strict=True
            ):
                own = {subject for subject in variant if variant[subject] == key}
                assert (listed["subjects"], listed.get("set_aside", 0)) == (len(own), len(own & set_aside))
                own -= set_aside
                assert (counted["subjects"], counted["conversions"]) == (len(own), len(own & bought))
        assert len([line for line in log(self.trial) if "ramp" not in line[:14]]) == self.changes
        ok(admin.delete(path))


@pytest.mark.extra
def test_nobody_moves_and_counts_follow_the_ledger(server, redis_url, start_server):
    servers = [server, start_server("--redis-url", redis_url)]
    seeded = settings(
        max_examples=20,
        stateful_step_count=20,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Repairing(list(servers)), settings=seeded)
