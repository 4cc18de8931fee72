"""Whatever has happened, Ship is shown or acted on only if the subjects of that moment bear it out.

A history is a seeded sequence of arrivals, late batches, erasures, edits and stops. The conditions are
checked against a ledger, by textbook formulas that share no code with the product.
"""

import random
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
from msgspec.structs import replace

import allocator
from allocator.model.run import Epoch, Run
from allocator.model.run_state import RunState
from allocator.model.segments import EVERYONE
from allocator.model.stored_formats import FORMAT
from allocator.service.analysis.snapshots import Snapshot
from allocator.service.experiments.transitions import stopped
from allocator.service.monitor.actions import review, reweighted
from allocator.store.codec import Record
from tests.support.builders import DAY, experiment
from tests.support.recount import from_records
from tests.support.trial import Trial, ok, people, stamp

KEYS = ["control", "a", "b"]
BUY, CRASH, REVISIT = 1, 2, 3


def metrics(window):
    crash = {"key": "crash", "guardrail": True, "goal": "decrease"}
    return [metric | {"window": window} for metric in ({"key": "buy"}, crash, {"key": "revisit"})]


@dataclass
class Subject:
    id: str
    variant: int
    epoch: int
    stratum: int
    enrolled: float
    events: set = field(default_factory=set)


def z_score(subjects, metric, baseline, variant):
    """Cochran, Mantel and Haenszel's, with a table for each stretch of equal weights."""
    cells = Counter((one.stratum, one.variant, metric in one.events) for one in subjects)
    excess = variance = 0
    for stratum in {key[0] for key in cells}:
        (a, b), (c, d) = ([cells[stratum, at, did] for did in (True, False)] for at in (variant, baseline))
        if (n := a + b + c + d) > 1:
            excess += a - (a + b) * (a + c) / n
            variance += (a + b) * (c + d) * (a + c) * (b + d) / (n**2 * (n - 1))
    return excess / variance**0.5 if variance else 0


def assert_may_ship(key, subjects, weights, closed):
    """`closed` are the subjects whose windows have closed. The bounds leave room for the other formulas."""
    variant, served = KEYS.index(key), [at for at in (1, 2) if weights[at]]
    assert variant in served
    assert z_score(subjects, BUY, 0, variant) > 1.5
    assert max(z_score(subjects, BUY, variant, rival) for rival in served) < 2.6
    assert max(z_score(subjects, CRASH, 0, at) for at in served) < 4.5
    assert z_score(subjects, REVISIT, 0, variant) > -4.5
    ends = np.unique([one.epoch for one in closed])
    assert max(z_score([one for one in closed if one.epoch <= end], BUY, 0, variant) for end in ends) > 2.5


class History:
    """Takes random steps. A subclass carries them out."""

    def __init__(self, seed):
        self.chance, self.subjects, self.weights, self.over = random.Random(seed), [], (1, 1, 1), False
        self.stratum = 0

    def step(self):
        steps = [self.late_batch] * 3 + [self.erase, self.wait, self.wait]
        steps += [] if self.over else [self.arrive] * 3 + [self.reweight]
        self.chance.choice(steps + [self.stop] * (self.chance.random() < 0.3))()

    def arrive(self):
        new = self.enrol(self.chance.choice([60, 600, 900]))
        self.subjects += new
        rates = [0.1, *self.chance.choices([0.05, 0.1, 0.2, 0.3], k=2)]
        self.happen(BUY, [one for one in new if self.chance.random() < rates[one.variant]])
        for metric in (CRASH, REVISIT):
            self.happen(metric, [one for one in new if self.chance.random() < 0.05])

    def late_batch(self):
        variant, share = self.chance.randrange(3), self.chance.choice([0.02, 0.15])
        late = [one for one in self.subjects if one.variant == variant and self.chance.random() < share]
        self.happen(self.chance.choice([BUY, BUY, CRASH, REVISIT]), late)

    def happen(self, metric, subjects):
        for one in subjects:
            one.events.add(metric)

    def erase(self):
        variant = self.chance.randrange(3)
        gone = {one.id for one in self.subjects if one.variant == variant and BUY in one.events}
        gone = set(sorted(gone)[:25])
        self.subjects = [one for one in self.subjects if one.id not in gone]
        return gone

    def reweight(self):
        weights = self.chance.choice([(1, 1, 1), (1, 0, 1), (1, 1, 0), (2, 1, 1), (1, 0, 0)])
        self.weights, self.stratum = weights, self.stratum + (weights != self.weights)


class Simulated(History):
    """The monitor's own review on a clock of ours, so that hundreds of histories take seconds."""

    def __init__(self, seed):
        super().__init__(seed)
        self.now, self.delays, self.epochs = DAY, {}, [Epoch(0, DAY, [1 / 3] * 3)]
        ending = self.chance.choice([{}, {}, {"auto_stop": True}, {"ends_after": "P2D"}])
        definition = experiment([{"key": key} for key in KEYS], metrics("P1D"), **ending)
        fixed = {"format": FORMAT, "key": "x", "id": "1", "salt": "", "buckets": 1, "traffic": 1}
        times = {"created_at": DAY, "started_at": DAY}
        self.run = Run(**fixed, **times, experiment=definition, state="running", epoch=self.epochs[0])

    def write(self, run):
        self.run, self.over = run, bool(run.stopped_at or run.enrolment_ended_at)
        self.epochs += [run.epoch] * (run.epoch != self.epochs[-1])

    def enrol(self, count):
        variants = self.chance.choices(range(3), self.weights, k=count)
        place = self.run.epoch.number, self.stratum, self.now
        return [Subject(f"{self.chance.random()}", variant, *place) for variant in variants]

    def late_batch(self):
        super().late_batch()
        self.delays = {"buy": self.chance.choice([0, 0, DAY])}

    def reweight(self):
        super().reweight()
        variants = [
            replace(one, weight=w) for one, w in zip(self.run.experiment.variants, self.weights, strict=True)
        ]
        edited = replace(self.run.experiment, variants=variants)
        self.write(
            replace(self.run, experiment=edited).next_epoch({EVERYONE: edited.starting_weights()}, self.now)
        )

    def wait(self):
        self.now += self.chance.choice([0.4, 1.1]) * DAY

    def stop(self):
        self.write(stopped(self.run, None, self.now))

    def check(self):
        """Gives the decision's reason."""
        run = self.run
        records = [
            Record(b"", one.epoch, one.variant, 0, b"", one.enrolled, dict.fromkeys(one.events, 1))
            for one in self.subjects
        ]
        known = {name: getattr(run, name) for name in ("state", "stopped_at", "winner", "announced")}
        run_state = RunState(key="x", now=self.now, weights=run.weights(), delays=self.delays, **known)
        snapshot = Snapshot(run, self.epochs, from_records(run, self.epochs, records), run_state)
        status = snapshot.status()
        decision, after = status.decision, review(snapshot, status).run

        if decision.action == "ship":
            horizon = min(self.now - self.delays.get("buy", 0), run.stopped_at or self.now)
            closed = [one for one in self.subjects if one.enrolled + DAY < horizon]
            assert_may_ship(decision.variant, self.subjects, self.weights, closed)
        verdict = (decision.action, decision.variant) if decision.action in ("ship", "keep_control") else None
        in_force = after.verdict_in_force
        assert (in_force and (in_force.action, in_force.variant)) == verdict
        assert after.winner == run.winner or verdict == ("ship", after.winner)
        if run.announced:
            afresh = Snapshot(run, self.epochs, snapshot.counts, replace(run_state, announced=[])).status()
            assert (afresh.decision.action == "ship") == (decision.action == "ship")
        self.write(after if after != run else reweighted(snapshot) or run)
        return decision.reason


def test_no_history_ships_what_its_subjects_do_not_bear_out():
    reasons = Counter()
    for seed in range(40):
        history = Simulated(seed)
        history.arrive()
        for _ in range(12):
            history.step()
            reasons[history.check()] += 1
    assert min(reasons[one] for one in ("proven", "withdrawn", "guardrail_harm", "windows_open")) >= 10


class Served(History):
    def __init__(self, seed, server):
        super().__init__(seed)
        self.event = {metric: f"{metric} {people(1)[0]}" for metric in (BUY, CRASH, REVISIT)}
        own = [
            one | {"event": event} for one, event in zip(metrics("PT0.3S"), self.event.values(), strict=True)
        ]
        variants = [{"key": key} for key in KEYS]
        self.trial = Trial(server, variants=variants, metrics=own, analysis={"grace": "PT0S"})

    def enrol(self, count):
        ids, began = people(count), time.time()
        return [
            Subject(one, KEYS.index(answer["variant"]), answer["epoch"], self.stratum, began)
            for one, answer in zip(ids, self.trial.assign_all(ids), strict=True)
        ]

    def happen(self, metric, subjects):
        super().happen(metric, subjects)
        events = [
            {"subject": s.id, "event": self.event[metric], "timestamp": stamp(s.enrolled)} for s in subjects
        ]
        ok(self.trial.server.backend.post("/v1/events", json=events))

    def erase(self):
        for one in super().erase():
            ok(self.trial.server.admin.request("DELETE", "/v1/subjects", json={"subject": one}))

    def reweight(self):
        super().reweight()
        ok(
            self.trial.put(
                variants=[{"key": key, "weight": w} for key, w in zip(KEYS, self.weights, strict=True)]
            )
        )

    def wait(self):
        time.sleep(0.35)

    def stop(self):
        self.trial.do("stop")
        self.over = True


@pytest.mark.parametrize("seed", range(2))
def test_a_server_and_its_export_agree_after_any_history(server, tmp_path, seed):
    history = Served(seed, server)
    history.arrive()
    for step in range(12):
        history.step()
        if exporting := step % 4 == 3:
            history.wait()  # so that no window closes between the two
        live = history.trial.status()["decision"]
        if live["action"] == "ship":
            assert_may_ship(live["variant"], history.subjects, history.weights, history.subjects)
        if exporting:
            with allocator.Client(server.url, server.admin_token) as client:
                sidecar = client.export(history.trial.key, tmp_path / "rows.csv")
            fresh = allocator.analyze(tmp_path / "rows.csv", experiment=sidecar, resamples=99).decision
            assert (fresh.action, fresh.variant, fresh.reason) == (
                live["action"],
                live["variant"],
                live["reason"],
            )
