"""Means and quantiles of events that are alike within a subject: false positives, coverage and power."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy import special

from allocator.counts.counts import Counts, Epochs
from allocator.counts.events import Events
from allocator.counts.tally import SubjectRows, tally
from allocator.model.experiment import DEFAULT_MDE, Experiment
from allocator.model.run_state import RunState
from allocator.model.segments import EVERYONE
from allocator.policies.weights import next_weights
from allocator.results.evidence import Evidence
from allocator.stats.arrays import Floats, Ints, concatenated
from allocator.stats.sequential import Contrast, Design
from loadtest.proof.study import ALPHA, Settings, exceeds, share
from loadtest.report import table

FIRST_LOOK, SIGMA = 40, 0.5
P95: dict[str, Any] = {"type": "quantile", "quantile": 0.95}
MEDIAN, P99, MEAN = P95 | {"quantile": 0.5}, P95 | {"quantile": 0.99}, {"type": "mean"}

# From each event's normal score, and whether it is in the variant, to its value.
Values = Callable[[Floats, Ints], Floats]


def load_times(factor: float = 1, sigma: float = SIGMA) -> Values:
    """Log-normal, with a p95 of 1.5 in the control. The variant's is `factor` times that, with this σ."""
    return lambda z, variant: (
        1.5
        * np.where(variant, factor, 1)
        * np.exp(np.where(variant, sigma, SIGMA) * (z - special.ndtri(0.95)))
    )


def rounded(z: Floats, variant: Ints) -> Floats:
    return load_times()(z, variant).round(1)


def ratings(control: float, other: float) -> Values:
    """From 1 to 5, with these shares at 3 or below."""
    return lambda z, variant: 4.0 + np.floor(z - special.ndtri(np.where(variant, other, control))).clip(-3, 1)


@dataclass(frozen=True)
class Timings:
    """A subject's device sets a share `alike` of the variance of its events' scores."""

    metric: dict[str, Any]
    values: Values = field(default_factory=load_times)
    lift: float = 0
    subjects: int = 10_000
    alike: float = 0.5
    views: tuple[float, float] = (3, 3)  # a subject's mean number of events, in each variant
    uneven: float = 0  # the σ of a log-normal factor on each subject's number
    split: float = 0.5  # the variant's share
    bandit: bool = False  # Thompson sampling, while all values double
    recounted: bool = False  # at each look, in place of a replay of the last count

    def experiment(self) -> Experiment:
        """Where the metric cannot drive the bandit, conversions do, and quick devices convert more."""
        metrics = [{"key": "load", **self.metric}]
        metrics[:0] = [{"key": "buy"}] * (self.bandit and "quantile" in self.metric)
        policy = {"type": "thompson" if self.bandit else "fixed"}
        return msgspec.convert(
            {"variants": [{"key": "a"}, {"key": "b"}], "metrics": metrics, "policy": policy}, Experiment
        )

    def looks(self, rng: np.random.Generator) -> Contrast:
        """The test after each epoch. Epochs grow by a tenth, as a server's do, and a bandit's by a fifth."""
        experiment, n = self.experiment(), self.subjects
        steps = np.log(n / FIRST_LOOK) / np.log(1.2 if self.bandit or self.recounted else 1.1)
        ends = np.geomspace(FIRST_LOOK, n, round(steps) + 1).round().astype(np.intp)
        row, device, draw = ends.searchsorted(np.arange(n), "right"), rng.normal(size=n), rng.random(n)
        variant, weights = (
            (draw < self.split).astype(np.intp),
            np.tile([1 - self.split, self.split], (len(ends), 1)),
        )
        activity = rng.lognormal(-(self.uneven**2) / 2, self.uneven, n)
        subject = np.arange(n).repeat(rng.poisson(np.take(self.views, variant) * activity))
        z = np.sqrt(self.alike) * device[subject] + np.sqrt(1 - self.alike) * rng.normal(size=len(subject))
        bought = np.where(rng.random(n) < 0.2 * special.ndtr(-device), 1.0, np.nan)

        def counted(definition: Experiment, look: int) -> Counts:
            end, number = ends[look], np.arange(look + 1)
            who = subject[: subject.searchsorted(end)]
            values = self.values(z[: len(who)], variant[who]) * (1 + self.bandit * who / n)
            rows = SubjectRows(
                row[:end], variant[:end], {"buy": bought[:end]}, events={"load": Events(who, values)}
            )
            return tally(
                definition, Epochs(number, 0 * number, weights[number], 1.0 * number, 1.0 * number), rows
            )

        def evidence(look: int) -> Evidence:
            return Evidence(experiment, counted(experiment, look), RunState(key="", now=0, weights={}))

        driver = msgspec.structs.replace(experiment, metrics=experiment.metrics[:1])
        for look in range(1, len(ends) * self.bandit):
            weights[look] = next_weights(driver, counted(driver, look - 1), look)[EVERYONE]
            variant[row == look] = draw[row == look] < weights[look, 1]
        metric = experiment.metric("load")
        if self.recounted:
            joined: Contrast = concatenated(
                [evidence(at).open(metric).contrast for at in range(len(ends))], 0
            )
            return joined
        last = evidence(len(ends) - 1)
        return last.looks(metric, last.all_rows, 1).contrast


class Outcome(NamedTuple):
    significant: bool  # at any look
    covered: bool  # at every look


def outcome(case: Timings, rng: np.random.Generator) -> Outcome:
    reading = Design(ALPHA, DEFAULT_MDE).read(case.looks(rng))
    low, high = reading.lift_interval
    return Outcome(
        bool(reading.significant.any()), not ((low > case.lift + 1e-9) | (high < case.lift - 1e-9)).any()
    )


def _slower(metric: dict[str, Any], factor: float, subjects: int) -> Timings:
    return Timings(metric, load_times(factor), factor - 1, subjects, recounted=subjects < 1000)


CASES = {
    "p95": Timings(P95),
    "p95, events nearly alike, 10 a subject": Timings(P95, alike=0.9, views=(10, 10), subjects=5000),
    "p95, a few subjects send most events": Timings(P95, uneven=1.5),
    "p95, 800 subjects": Timings(P95, subjects=800, recounted=True),
    "p95, split 90/10": Timings(P95, split=0.1),
    "p95, the variant sends 4 times the events": Timings(P95, views=(1.5, 6)),
    "p95, the same but twice as spread out": Timings(P95, load_times(sigma=1), split=0.2),
    "p95, rounded to a tenth": Timings(P95, rounded),
    "p95, Thompson, values double": Timings(P95, bandit=True),
    "p99": Timings(P99),
    "median": Timings(MEDIAN),
    "median of ratings, on the edge of 3 and 4": Timings(MEDIAN, ratings(0.505, 0.505)),
    "median of ratings, on the edge in one variant": Timings(MEDIAN, ratings(0.505, 0.7)),
    "mean": Timings(MEAN),
    "mean, a few subjects send most events": Timings(MEAN, uneven=1.5),
    "mean, the variant sends 4 times the events": Timings(MEAN, views=(1.5, 6)),
    "mean, Thompson, values double": Timings(MEAN, bandit=True),
    "p95 +10%": _slower(P95, 1.1, 10_000),
    "p95 +10%, Thompson, values double": replace(_slower(P95, 1.1, 10_000), bandit=True),
    "p95 from 1.5 to 3.8": _slower(P95, 3.8 / 1.5, 10_000),
    "p95 from 1.5 to 3.8, 400 subjects": _slower(P95, 3.8 / 1.5, 400),
    "median +5%": _slower(MEDIAN, 1.05, 10_000),
    "mean +5%": _slower(MEAN, 1.05, 10_000),
}


def errors(settings: Settings) -> list[str]:
    rows, misses = [], []
    for name, case in CASES.items():
        rng, runs = settings.rng(name), settings.runs(400 if case.bandit or case.recounted else 1000)
        significant, covered = np.array([outcome(case, rng) for _ in range(runs)]).T
        rows.append([name, f"{runs:,}", share(significant), share(covered)])
        if not case.lift and exceeds(significant, ALPHA):
            misses.append(f"false positives at {name}")
        if exceeds(~covered, ALPHA):
            misses.append(f"coverage at {name}")
    table(["Case", "Runs", "Significant at any look", "The lift is in every interval"], rows)
    return misses
