"""The sources that a recount names, for each kind of forgery and of metric."""

import random
from dataclasses import replace
from itertools import count

import pytest

from allocator.journal.reader import open_journal
from allocator.journal.recount import recount
from allocator.model.run import Epoch
from allocator.model.run_state import RecountState, RunState
from allocator.present.status import status
from allocator.results.evidence import Evidence
from allocator.results.verdict import rule, sure_harms
from allocator.service.recounts.merge import _sources
from tests.support.journal import write_journal
from tests.support.logs import SECOND, START, enrolment, event, run_of

FORGER, OFFICE, LATER = 0xF00D, 0x0FF1, START + SECOND
ERRORS = [{"key": "paid"}, {"key": "error", "guardrail": True, "goal": "decrease"}]


class Log:
    """Odd subjects are in green. A source of None is a backend with a token."""

    def __init__(self, folder):
        self.folder, self.enrolments, self.events = folder, [], []
        self.chance, self._ids = random.Random(1), count()

    def come(self, size, source=None, only_green=False):
        subjects = [one for one in (next(self._ids) for _ in range(size)) if one % 2 or not only_green]
        self.enrolments += [enrolment(one, source=source) for one in subjects]
        return subjects

    def act(self, subjects, rates, source=None, name="paid", green_values=1):
        for variant, rate in enumerate(rates):
            own = [one for one in subjects if one % 2 == variant]
            for one in self.chance.sample(own, round(rate * len(own))):
                value = self.chance.uniform(1, 2) * (green_values if variant else 1)
                self.events.append(
                    event(one, LATER, name, value=value, source=source, trusted=source is None)
                )
        return subjects

    def evidence(self, weights=([0.5, 0.5],), **fields):
        run, _ = run_of(opened=[START] * len(weights), **fields)
        epochs = [Epoch(number, START / 1000, one) for number, one in enumerate(weights)]
        location = write_journal(self.folder, enrolments=self.enrolments, events=self.events)
        with open_journal(location, config={"threads": 1}) as journal:
            found = recount(journal, run, epochs)
        sources = _sources(found.counts, found, {f"metric {key}" for key in found.counts.metrics})
        state = RunState(key="shop", now=4e9, weights=run.weights(), recount=RecountState(as_of=4e9))
        return Evidence(run.experiment, replace(found.counts, sources=sources), state)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def named(evidence):
    return {int(one.source, 16) for one in evidence.suspects}


def unguarded(evidence):
    return rule(replace(evidence, counts=replace(evidence.counts, sources=None))).reason


def summary(evidence):
    return status(evidence.experiment, evidence.counts, evidence.run_state).decision.summary


@pytest.mark.parametrize(
    "metrics",
    [
        [{"key": "paid", "type": "count"}],
        [{"key": "paid", "type": "value", "server_only": False, "cap": 100}],
        [{"key": "paid", "after": "seen"}, {"key": "seen"}],
        [
            {"key": "rate", "type": "ratio", "numerator": "paid", "denominator": "seen"},
            *({"key": key, "type": "count"} for key in ("paid", "seen")),
        ],
    ],
)
def test_made_up_subjects_whatever_the_metric(log, metrics):
    for size, source, rates in ((2000, None, (0.1, 0.1)), (400, FORGER, (0, 1))):
        log.act(log.act(log.come(size, source), (1, 1), source, "seen"), rates, source)
    evidence = log.evidence(metrics=metrics)
    assert (unguarded(evidence), rule(evidence).reason, named(evidence)) == (
        "proven",
        "suspect_source",
        {FORGER},
    )
    assert evidence.screened.counts.subjects.sum() == 2000


@pytest.mark.parametrize(
    "kind", [{"type": "mean"}, {"type": "quantile", "quantile": 0.9}, {"type": "value", "cap": 100}]
)
def test_made_up_values_at_the_usual_rate(log, kind):
    log.act(log.come(2000), (0.5, 0.5))
    log.act(log.come(600, FORGER), (0.5, 0.5), FORGER, green_values=3)
    evidence = log.evidence(metrics=[{"key": "paid", "server_only": False} | kind])
    assert (unguarded(evidence), rule(evidence).reason, named(evidence)) == (
        "proven",
        "suspect_source",
        {FORGER},
    )


def test_subjects_who_never_convert_sink_no_variant(log):
    log.act(log.come(20_000), (0.3, 0.3))
    log.come(1200, FORGER, only_green=True)
    evidence = log.evidence(analysis={"mde": 0.03})
    assert (rule(evidence).reason, named(evidence)) == ("suspect_source", {FORGER})


def test_a_source_that_converts_everyone_keeps_no_control(log):
    log.act(log.come(1000), (0.1, 0.12))
    log.act(log.come(20_000, FORGER), (0.5, 0.5), FORGER)
    evidence = log.evidence()
    assert (unguarded(evidence), rule(evidence).reason) == ("no_improvement", "suspect_source")


def test_a_handful_of_sources_do_not_hide_each_other_or_accuse_an_office(log):
    log.act(log.come(1000), (0.1, 0.1))
    log.act(log.come(1000, OFFICE), (0.1, 0.1), OFFICE)
    for source in range(1, 8):
        log.act(log.come(200, source), (0, 1), source)
    evidence = log.evidence()
    assert named(evidence) == set(range(1, 8))
    assert "and 2 more sent 41" in summary(evidence)


def test_events_for_an_offices_subjects_are_laid_to_their_sender(log):
    log.act(log.come(1000), (0.1, 0.1))
    log.act(log.act(log.come(1000, OFFICE), (0.1, 0.1), OFFICE), (0, 0.8), FORGER)
    assert named(log.evidence()) == {FORGER}


def test_a_source_that_converts_all_of_a_backends_subjects_keeps_no_control(log):
    log.act(log.act(log.come(4000), (0.03, 0.036)), (0.7, 0.7), FORGER)
    evidence = log.evidence(analysis={"mde": 0.4})
    assert (unguarded(evidence), rule(evidence).reason) == ("no_improvement", "one_source")


def test_among_many_sources_none_is_taken_for_a_proxy(log):
    for source in range(1, 41):
        log.act(log.come(20, source), (0.1, 0.1), source)
    log.act(log.come(20_000, FORGER), (0.1, 0.13), FORGER)
    evidence = log.evidence()
    assert (unguarded(evidence), rule(evidence).reason) == ("proven", "one_source")


def test_a_plausible_lift_in_one_source_alone_is_no_verdict_and_no_alarm(log):
    log.act(log.come(4000), (0.1, 0.1))
    log.act(log.come(4000, OFFICE), (0.1, 0.17), OFFICE)
    evidence = log.evidence()
    assert (unguarded(evidence), rule(evidence).reason, named(evidence)) == ("proven", "one_source", set())
    assert "it rests on the source 0ff1" in summary(evidence)


def test_an_office_that_came_while_a_bandit_favoured_one_variant_is_ordinary(log):
    log.act(log.come(4000), (0.2, 0.2))
    office = log.come(200, OFFICE) + log.come(3600, OFFICE, only_green=True)
    for one in log.enrolments[-len(office) :]:
        one["epoch"] = 1
    log.act(office, (0.2, 0.2), OFFICE)
    assert named(log.evidence(weights=([0.5, 0.5], [0.05, 0.95]))) == set()


def test_a_verdict_that_holds_without_the_suspect_stands(log):
    log.act(log.come(2000), (0.1, 0.2))
    log.act(log.come(400, FORGER), (0, 1), FORGER)
    evidence = log.evidence()
    assert (rule(evidence).reason, named(evidence)) == ("proven", {FORGER})


def test_a_backend_without_a_token_may_send_every_event(log):
    log.act([one for source in range(1, 101) for one in log.come(20, source)], (0.1, 0.2), OFFICE)
    evidence = log.evidence()
    assert (rule(evidence).reason, named(evidence)) == ("proven", set())


def test_harm_that_only_one_source_reports_is_left_to_a_person(log):
    log.act(log.act(log.come(2000), (0.1, 0.1)), (0.01, 0.3), FORGER, "error")
    evidence = log.evidence(metrics=ERRORS)
    assert (rule(evidence).reason, sure_harms(evidence)) == ("guardrail_harm", [])
    assert "rests on the source f00d" in summary(evidence)


def test_nothing_is_decided_on_calls_that_came_after_the_recount(tmp_path):
    def evidence(name, bought, erred):
        log = Log(tmp_path / name)
        log.act(log.act(log.come(2000), (0.1, bought)), (0.1, erred), name="error")
        return log.evidence(metrics=ERRORS)

    examined = evidence("before", 0.1, 0.1).counts.sources
    better, harmed = evidence("better", 0.3, 0.1), evidence("harmed", 0.1, 0.3)
    assert (rule(better).reason, len(sure_harms(harmed))) == ("proven", 1)
    better, harmed = (replace(one, counts=replace(one.counts, sources=examined)) for one in (better, harmed))
    assert (rule(better).reason, sure_harms(harmed)) == ("recounting", [])
