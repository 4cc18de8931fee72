"""The sentence that an effect is fading: how often it is said in vain, and how often when it is true."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from allocator.counts.counts import Counts, Epochs
from allocator.counts.days import DAY, DayTally
from allocator.counts.events import Events
from allocator.counts.tally import SubjectRows
from allocator.model.experiment import Experiment
from allocator.model.run_state import RunState
from allocator.results.days import fading
from allocator.results.evidence import Evidence
from allocator.stats.arrays import Floats
from loadtest.proof.study import ALPHA, Settings, exceeds, share
from loadtest.report import table

WINDOW = 7

# From the day of enrolment and the days since, to the variant's lift.
Lift = Callable[[Floats, Floats], Floats | float]


@dataclass(frozen=True)
class Habit:
    """Subjects differ in how active they are, and their events thin out with a mean age of two days."""

    lift: Lift
    metric: dict[str, Any] = field(default_factory=dict)
    events: float = 0.15  # a subject, in the control
    daily_subjects: int = 2000
    days: int = 28
    starved: bool = (
        False  # as by a bandit: the control's share falls from 50% to 5%, and the base rate halves
    )

    def draw(self, rng: np.random.Generator) -> Callable[[float], Evidence]:
        """One experiment, as it looks after any number of days."""
        metric = {"key": "m", **self.metric}
        experiment = msgspec.convert(
            {"variants": [{"key": "a"}, {"key": "b"}], "metrics": [metric]}, Experiment
        )
        n, number = self.daily_subjects * self.days, np.arange(self.days)
        enrolled = np.arange(n) / self.daily_subjects
        control = np.geomspace(0.5, 0.05 if self.starved else 0.5, self.days)
        row = enrolled.astype(np.intp)
        epochs = Epochs(
            number, 0 * number, np.c_[control, 1 - control], 1.0 * number * DAY, (number + 1.0) * DAY
        )
        variant = (rng.random(n) > control[row]).astype(np.intp)
        activity = self.events * rng.gamma(0.5, 2, n) * 0.5 ** (self.starved * enrolled / self.days)
        # Twice the events are drawn, and each is kept with a chance that the lift sets.
        subject = np.arange(n).repeat(rng.poisson(2 * activity))
        age = rng.exponential(2, len(subject))
        factor = 1 + variant[subject] * self.lift(enrolled[subject], age)
        kind, value = experiment.metrics[0].kind, rng.lognormal(0, 0.5, len(subject))
        if kind.per_event:  # the lift is in the values
            value, factor = value * factor * rng.lognormal(0, 0.3, n)[subject], np.ones(len(subject))
        elif not kind.adds_values:
            value = np.ones(len(subject))
        happened = Events(subject, value, age * DAY).only(
            (rng.random(len(subject)) < factor / 2) & (age < WINDOW)
        )
        if kind.once:
            assert happened.age is not None
            happened = happened.only(happened.age.argsort())
            happened = happened.only(np.unique(happened.subject, return_index=True)[1])

        def after(days: float) -> Evidence:
            assert happened.age is not None
            end, now = int(enrolled.searchsorted(days)), days * DAY
            events = happened.only(enrolled[happened.subject] * DAY + happened.age < now)
            rows = SubjectRows(
                row[:end], variant[:end], {"m": events.totals(end)}, enrolled=enrolled[:end] * DAY
            )
            by_day = DayTally(experiment, epochs, replace(rows, events={"m": events}), now, {}, {})
            cells = by_day.cells(experiment.metrics[0], WINDOW * DAY, lambda _: events)
            counts = Counts(epochs, np.zeros((self.days, 2)), {}, days={"m": cells})
            return Evidence(experiment, counts, RunState(key="", now=now, weights={}))

        return after

    def said(self, rng: np.random.Generator, step: int = 3) -> bool:
        after = self.draw(rng)
        return any(fading(after(days)) for days in range(4, self.days + 1, step))


COUNT, REVENUE, P90 = {"type": "count"}, {"type": "value"}, {"type": "quantile", "quantile": 0.9}
STEADY = {
    "conversion, no effect": Habit(lambda day, age: 0),
    "conversion, a steady +30%": Habit(lambda day, age: 0.3),
    "conversion, +80% but only on a subject's first day": Habit(lambda day, age: 0.8 * (age < 1)),
    "conversion, +80% but only from a subject's third day": Habit(lambda day, age: 0.8 * (age > 2)),
    "conversion, a steady +30%, control starved": Habit(lambda day, age: 0.3, starved=True),
    "count, a steady +30%": Habit(lambda day, age: 0.3, COUNT, events=1),
    "revenue, a steady +30%, control starved": Habit(lambda day, age: 0.3, REVENUE, starved=True),
    "p90, a steady +30%": Habit(lambda day, age: 0.3, P90, events=1, daily_subjects=1000, days=16),
}
FADING = {
    "conversion, from +80%, halving every 5 days of enrolment": Habit(
        lambda day, age: 0.8 * 0.5 ** (day / 5)
    ),
    "conversion, from +30%, halving every 5 days of enrolment": Habit(
        lambda day, age: 0.3 * 0.5 ** (day / 5)
    ),
    "count, from +30%, halving with each day since": Habit(lambda day, age: 0.3 * 0.5**age, COUNT, events=1),
    "revenue, from +50%, halving with each day since": Habit(lambda day, age: 0.5 * 0.5**age, REVENUE),
}


def alarms(settings: Settings) -> list[str]:
    rows, misses = [], []
    for name, case in (STEADY | FADING).items():
        rng, runs = settings.rng(name), settings.runs(100 if name in STEADY else 50)
        said = np.array([case.said(rng) for _ in range(runs)])
        rows.append([name, f"{runs:,}", share(said)])
        if name in STEADY and exceeds(said, ALPHA):
            misses.append(f"fading said in vain at {name}")
    table(["The variant's effect", "Runs", "Said to fade at any look"], rows)
    return misses
