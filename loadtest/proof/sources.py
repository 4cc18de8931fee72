"""The rule on sources: how often it accuses an honest one, what it costs in power, and what it catches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from allocator.counts.counts import Counts, Epochs, Sources, SourceShare
from allocator.counts.events import Events
from allocator.counts.moments import sum_by
from allocator.counts.senders import SOURCES, TOKEN, Screening, Sent, screen
from allocator.counts.tally import SubjectRows, tally
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.run_state import RunState
from allocator.results.evidence import Evidence
from allocator.results.verdict import rule
from allocator.stats.arrays import Bools, Ints
from loadtest.proof.study import Settings, exceeds, experiment, share
from loadtest.report import table

MOST_FALSE_ALARMS, MOST_DELAY = 0.001, 1.1
METRICS: dict[str, dict[str, Any]] = {
    "conversion": {},
    "count": {"type": "count"},
    "value": {"type": "value"},
    "mean": {"type": "mean"},
    "quantile": {"type": "quantile", "quantile": 0.95},
}


@dataclass(frozen=True)
class Traffic:
    """Subjects in their order of arrival, and their events. Sources are numbers, or TOKEN."""

    variant: Ints
    enrolled_by: Ints
    events: Events
    sent_by: Ints

    def only(self, subjects: Bools, events: Bools | bool = True) -> "Traffic":
        kept = subjects[self.events.subject] & events
        return Traffic(
            self.variant[subjects],
            self.enrolled_by[subjects],
            self.events.only(kept).of(subjects),
            self.sent_by[kept],
        )

    def without(self, sources: list[SourceShare]) -> "Traffic":
        codes = [int(one.source, 16) for one in sources]
        return self.only(~np.isin(self.enrolled_by, codes), ~np.isin(self.sent_by, codes))

    def rows(self, metric: Metric) -> SubjectRows:
        events = self.events
        if not metric.kind.adds_values:
            events = events._replace(value=np.ones(len(events.value)))
        totals = {metric.key: events.totals(len(self.variant))}
        return SubjectRows(0 * self.variant, self.variant, totals, events={metric.key: self.events})

    def screening(self, tested: Experiment) -> Screening:
        (metric,) = tested.metrics
        source, at, events = np.unique(self.sent_by, return_inverse=True, return_counts=True)
        amount = sum_by(self.events.value, at, len(source))

        def touched(_: Metric, sources: Ints) -> tuple[Ints, Ints]:
            chosen = np.isin(self.sent_by, sources)
            return self.events.subject[chosen], self.sent_by[chosen]

        sent = {metric.key: Sent(source, events.astype(np.float64), amount)}
        return screen(tested, ONE_EPOCH, self.rows(metric), self.enrolled_by, sent, touched)

    def counts(self, tested: Experiment) -> Counts:
        return tally(tested, ONE_EPOCH, self.rows(tested.metrics[0]))

    def screened(self, tested: Experiment) -> Counts:
        """As a recount gives them."""
        suspects, heavy = self.screening(tested)
        views = (self.without(some).counts(tested) for some in (suspects, suspects + heavy))
        found = Sources(suspects, heavy, next(views), next(views) if heavy else None)
        return replace(self.counts(tested), sources=found)


ONE_EPOCH = Epochs(np.zeros(1, np.intp), np.zeros(1, np.intp), np.full((1, 2), 0.5), np.zeros(1), np.zeros(1))


class Site(NamedTuple):
    """Everyone else has a source drawn from all 65,536, so that sources collide as their hashes do."""

    offices: tuple[float, ...] = ()  # each one's share of the subjects
    office_rate: float = 1  # against everyone else's
    office_values: float = 1
    backend_enrols: bool = False
    subjects: int = 20_000

    def traffic(self, rng: np.random.Generator, lift: float = 0) -> Traffic:
        variant = rng.integers(2, size=self.subjects)
        office = np.searchsorted(np.cumsum(self.offices), rng.random(self.subjects))
        inside = office < len(self.offices)
        source = np.where(inside, office, rng.integers(SOURCES, size=self.subjects))
        rate = 0.1 * (1 + lift * variant) * np.where(inside, self.office_rate, 1)
        active = np.flatnonzero(rng.random(self.subjects) < rate)
        subject = np.repeat(active, rng.geometric(0.5, len(active)))
        values = rng.lognormal(size=len(subject)) * np.where(inside[subject], self.office_values, 1)
        enrolled_by = np.full_like(source, TOKEN) if self.backend_enrols else source
        return Traffic(variant, enrolled_by, Events(subject, values), source[subject])


HONEST = {
    "An office with 10% of the subjects": Site((0.1,)),
    "An office with 30%": Site((0.3,)),
    "An office with 60%": Site((0.6,)),
    "Ten offices with 9% each": Site((0.09,) * 10),
    "A carrier with 30%, at half the rate and twice the values": Site((0.3,), 0.5, 2),
    "An office with 30%, and a backend enrols": Site((0.3,), backend_enrols=True),
    "No office": Site(),
}


def looks(traffic: Traffic, growth: float) -> Iterator[Traffic]:
    size, everyone = 200.0, np.arange(len(traffic.variant))
    while size < len(everyone):
        yield traffic.only(everyone < size)
        size *= growth
    yield traffic


def action(tested: Experiment, counts: Counts) -> str:
    return rule(Evidence(tested, counts, RunState(key="", now=np.inf, weights={}))).action


def accused(site: Site, runs: int, rng: np.random.Generator) -> Bools:
    """At any look. The runs take the kinds of metric in turn, and half of them have a true lift."""
    kinds = [experiment((1, 1), metric=one) for one in METRICS.values()]
    return np.array(
        [
            any(
                one.screening(kinds[run % len(kinds)]).suspects
                for one in looks(site.traffic(rng, run % 2 * 0.2), 2)
            )
            for run in range(runs)
        ]
    )


def subjects_to_ship(site: Site, rng: np.random.Generator) -> list[int]:
    """Without the rule and with it, at a lift of 25%. A run that never ships counts as all its subjects."""
    tested, found = experiment((1, 1)), list[int]()
    for one in looks(site.traffic(rng, 0.25), 1.1):
        if len(one.variant) > 1000 and action(tested, one.counts(tested)) == "ship":
            found = found or [len(one.variant)]
            if action(tested, one.screened(tested)) == "ship":
                return [found[0], len(one.variant)]
    return [*found, site.subjects, site.subjects][:2]


def forged(traffic: Traffic, rng: np.random.Generator, forgers: int, subjects: int, lift: float) -> Traffic:
    """With made-up subjects, who convert as everyone does but for this lift."""
    variant, source = rng.integers(2, size=subjects), rng.integers(forgers, size=subjects)
    active = np.flatnonzero(rng.random(subjects) < 0.1 * (1 + lift * variant))
    events = Events(len(traffic.variant) + active, np.ones(len(active)))
    return Traffic(
        np.append(traffic.variant, variant),
        np.append(traffic.enrolled_by, source),
        Events.joined([traffic.events, events]),
        np.append(traffic.sent_by, source[active]),
    )


# The sources, their subjects and their lift, beside 4,000 honest subjects with none.
FORGERIES = {
    "One source, 400 subjects, the variant's all convert": (1, 400, 9),
    "The same over 5 sources": (5, 400, 9),
    "The same over 20 sources": (20, 400, 9),
    "The same over 100 sources": (100, 400, 9),
    "One source, 4,000 subjects, a plausible lift of 80%": (1, 4000, 0.8),
}


def rule_on_sources(settings: Settings) -> list[str]:
    rows, misses, tested = [], [], experiment((1, 1))
    for name, site in HONEST.items():
        rng = settings.rng(name)
        alarms = accused(site, settings.runs(300), rng)
        before, after = np.mean([subjects_to_ship(site, rng) for _ in range(settings.runs(100))], axis=0)
        rows.append([name, share(alarms), f"{after / before - 1:+.1%}"])
        misses += [f"false source alarms: {name}"] * exceeds(alarms, MOST_FALSE_ALARMS)
        if after / before > MOST_DELAY and sum(site.offices) <= 0.5:
            misses.append(f"late verdicts: {name}")
    rng = settings.rng("large")
    large = accused(Site(subjects=1_000_000), settings.runs(10), rng)
    table(["Honest traffic", "Alarms", "Subjects to ship"], [*rows, ["A million subjects", share(large), ""]])
    misses += ["false source alarms on a large site"] * exceeds(large, MOST_FALSE_ALARMS)

    rows = []
    for name, forgery in FORGERIES.items():
        rng, found = settings.rng(name), []
        for _ in range(settings.runs(100)):
            traffic = forged(Site(subjects=4000).traffic(rng), rng, *forgery)
            before, after = action(tested, traffic.counts(tested)), action(tested, traffic.screened(tested))
            found.append([before == "ship", after == "ship", after == "investigate"])
        rows.append([name, *map(share, np.transpose(found))])
    table(["Forgery", "Ships without the rule", "Ships", "Alarms"], rows)
    return misses
