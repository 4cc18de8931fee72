"""Conversions lost against always serving the best variant."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from allocator.counts.counts import Counts
from allocator.model.experiment import Experiment
from allocator.offline.simulation.batch import Batch, Schedule
from allocator.offline.simulation.world import DAY, World
from allocator.policies.epochs import epoch_due
from allocator.stats.arrays import Floats
from loadtest.proof.study import Case, Settings, average, experiment, standard_error
from loadtest.report import table

RATES = np.array([0.04, 0.045, 0.05, 0.06])
FAULTY_WEEKS = range(201325, 201402)  # in which Upworthy's randomisation was broken


def _daily(_: Experiment, __: Counts, ___: int, opened: float, now: float) -> bool:
    return now - opened >= DAY


POLICIES: dict[str, tuple[str, Schedule, int]] = {
    "Equal split": ("fixed", epoch_due, 200),
    "Top-two": ("top_two", epoch_due, 50),
    "Epsilon-greedy": ("epsilon_greedy", epoch_due, 150),
    "Thompson, updated daily": ("thompson", _daily, 200),
    "Thompson": ("thompson", epoch_due, 500),
}
# The world, and the most that Thompson sampling may lose in it.
DELAYS = {"No delay": (World(RATES), 115), "70% delayed": (World(RATES, delayed=0.7), 160)}
# Each segment's rates, the runs, and the most that `by` may lose as a share of what plain Thompson does.
SEGMENTS = {
    "Two segments, the rates reversed in one": (np.array([RATES, RATES[::-1]]), 50, 0.25),
    "Ten segments that agree": (np.tile(RATES, (10, 1)), 100, 1.3),
}


def _to_the_end(batch: Batch, due: Schedule = epoch_due) -> Floats:
    for _ in batch.advance(due=due):
        pass
    return batch.lost


def losses(case: Case, settings: Settings, due: Schedule = epoch_due) -> Floats:
    return np.concatenate([_to_the_end(batch, due) for batch in case.batches(settings)])


def lost(settings: Settings) -> list[str]:
    rows, misses = [], []
    for name, (policy, due, runs) in POLICIES.items():
        rows.append([name, f"{settings.runs(runs):,}"])
        for delay, (world, most) in DELAYS.items():
            found = losses(Case(name + delay, experiment([1] * 4, policy), world, runs), settings, due)
            rows[-1].append(average(found))
            if name == "Thompson" and found.mean() > most:
                misses.append(f"{delay}: Thompson lost {average(found)}, above {most}")
    table(["Conversions lost", "Runs", *DELAYS], rows)
    return misses


def headline_rates(path: Path) -> list[list[float]]:
    tests = defaultdict(list)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if int(row["test_week"]) not in FAULTY_WEEKS and int(row["impressions"]):
                tests[row["clickability_test_id"]].append(int(row["clicks"]) / int(row["impressions"]))
    return [rates for rates in tests.values() if len(rates) > 1]


def upworthy(settings: Settings) -> list[str]:
    """Each policy meets the same sample of tests, whose observed click rates are taken as true."""
    if not settings.upworthy:
        print("Not run: it needs --upworthy.\n")
        return []
    tests, rng = headline_rates(settings.upworthy), settings.rng("upworthy")
    by_size = defaultdict(list)
    for at in rng.choice(len(tests), settings.runs(150)):
        by_size[len(tests[at])].append([tests[at]])
    found = {
        name: np.concatenate(
            [
                _to_the_end(
                    Batch(experiment([1] * size, policy), World(np.array(rates)), len(rates), rng), due
                )
                for size, rates in by_size.items()
            ]
        )
        for name, (policy, due, _) in POLICIES.items()
    }
    equal = found["Equal split"].mean()
    table(
        [f"Clicks lost a test, of {len(tests):,} tests", "Sampled", "Lost", "Of the equal split's"],
        ([name, f"{len(one):,}", average(one), f"{one.mean() / equal:.0%}"] for name, one in found.items()),
    )
    return []


def by_segment(settings: Settings) -> list[str]:
    rows, misses = [], []
    for name, (rates, runs, most) in SEGMENTS.items():
        world = World(rates, mix=(1 / len(rates),) * len(rates))
        plain, by = (
            losses(Case(name, experiment([1] * 4, policy, segments=len(rates)), world, runs), settings)
            for policy in ("thompson", {"type": "thompson", "by": "segment"})
        )
        ratio = by.mean() / plain.mean()
        error = ratio * np.hypot(*(standard_error(one) / one.mean() for one in (by, plain)))
        rows.append([name, f"{len(by):,}", average(plain), average(by), f"{ratio:.2f} ± {error:.2f}"])
        if ratio > most:
            misses.append(f"{name}: `by` lost {ratio:.2f} times as much, above {most}")
    table(["Conversions lost", "Runs", "Thompson", "With `by`", "Ratio"], rows)
    return misses
