"""Experiments that are changed while they run, as the base rate drifts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from allocator.model.experiment import Variant
from allocator.offline.simulation.batch import Batch
from allocator.offline.simulation.world import DAY, World
from allocator.results.health import sample_ratio
from allocator.stats.arrays import Bools, Floats
from loadtest.proof.peeking import Look, looks
from loadtest.proof.study import ALPHA, Case, Settings, average, exceeds, experiment, share
from loadtest.report import table

Change = Callable[[Batch], None]


def append(batch: Batch) -> None:
    variants = batch.experiment.variants
    key = str(len(variants))
    batch.revise(structs.replace(batch.experiment, variants=[*variants, Variant(key)]), [key])


def rewrite(batch: Batch) -> None:
    batch.revise(batch.experiment, ["1"])


def setting(variant: int, **fields: Any) -> Change:
    def change(batch: Batch) -> None:
        variants = list(batch.experiment.variants)
        variants[variant] = structs.replace(variants[variant], **fields)
        batch.revise(structs.replace(batch.experiment, variants=variants))

    return change


@dataclass(frozen=True)
class Ramped(World):
    """Traffic is 5% for a third of the time, 25% for the next, and then full.

    A simulation's clock goes by subjects, so the few early ones meet most of the drift.
    """

    def means_at(self, time: float) -> Floats:
        enrolled = np.cumsum([0, 0.05, 0.25, 1])
        end = self.days * DAY
        return super().means_at(float(np.interp(time / end, enrolled / enrolled[-1], np.linspace(0, end, 4))))


class Repaired(NamedTuple):
    case: Case
    changes: dict[float, Change]  # by day

    def looks(self, batch: Batch, an_epoch: int = 4) -> Iterator[Look]:
        days = sorted(self.changes)
        for look in looks(batch, an_epoch=an_epoch):
            yield look
            if days and batch.now >= days[0] * DAY:
                self.changes[days.pop(0)](batch)


def repaired(
    name: str,
    policy: str,
    weights: list[float],
    changes: dict[float, Change],
    world: World | None = None,
    runs: int | None = None,
    **analysis: Any,
) -> Repaired:
    """The weights are those at the start. Without a `world`, all variants are alike and the rate doubles."""
    variants = len(weights) + list(changes.values()).count(append)
    world = world or World(np.full(variants, 0.05), drift=1)
    runs = runs or (2000 if policy == "fixed" else 1000)
    return Repaired(Case(f"{policy}: {name}", experiment(weights, policy, **analysis), world, runs), changes)


def null_cases() -> list[Repaired]:
    daily: dict[float, Change] = dict.fromkeys(range(2, 12), append)
    thrice: dict[float, Change] = dict.fromkeys((4, 7, 10), append)
    disable = setting(2, disabled=True)
    huge, broken = World(np.full(5, 0.05), 10**7, drift=1), World(np.array([0.05, 0.05, 0.005]), drift=1)
    mixed = World(np.array([0.05, 0.05, 0.005, 0.05]), 2000, drift=1, delayed=0.7)
    return [
        repaired("3 added", "fixed", [1, 1], thrice),
        repaired("10 added", "fixed", [1, 1], daily, runs=1000),
        repaired("3 added, 140 million subjects", "fixed", [1, 1], thrice, huge),
        repaired("3 added, one-sided, 140 million subjects", "fixed", [1, 1], thrice, huge, sides=1),
        repaired("rewritten 5 times", "fixed", [1, 1], dict.fromkeys(range(2, 12, 2), rewrite)),
        repaired("a broken one disabled", "fixed", [1, 1, 1], {3: disable}, broken),
        repaired("planned, one of 3 disabled", "fixed", [1, 1, 1], {5: disable}, planned_subjects=100_000),
        repaired("traffic ramped", "fixed", [1, 1], {}, Ramped(np.full(2, 0.05), drift=1)),
        repaired(
            "weight ramped from 2%", "fixed", [1, 0.02], {3: setting(1, weight=0.2), 7: setting(1, weight=1)}
        ),
        repaired(
            "one disabled, one added, 70% delayed", "adaptive", [1, 1, 1], {3: disable, 6: append}, mixed
        ),
    ]


def alarmed(tested: Repaired, settings: Settings) -> Bools:
    """[ours, a z-test or the sample-ratio alarm, run]: whether a variant that does nothing ever seemed to."""
    means, found = tested.case.world.means, []
    for batch in tested.case.batches(settings):
        ever = np.zeros((3, batch.runs), dtype=bool)
        for look in tested.looks(batch):
            alike = (means == means[0])[look.cohort.variant]
            ever[:2] |= np.any(np.array([look.reading.significant, look.naive()]) & alike, axis=(2, 3))
        ever[2] = [sample_ratio(batch.counts(run)).alarm for run in range(batch.runs)]
        found.append(ever)
    return np.concatenate(found, axis=1)


def false_positives(settings: Settings) -> list[str]:
    found = {one.case.name: alarmed(one, settings) for one in null_cases()}
    table(
        ["No true effect, and the rate doubles", "Runs", "False positives", "z-test", "Sample-ratio alarms"],
        (
            [name, f"{len(ours):,}", share(ours), f"{naive.mean():.0%}", str(uneven.sum())]
            for name, (ours, naive, uneven) in found.items()
        ),
    )
    return [f"false positives in {name}" for name, runs in found.items() if exceeds(runs[0], ALPHA)]


def late_share(policy: str, rate: float, drift: float, runs: int, settings: Settings) -> Floats:
    """Of the last day's subjects. The variant joins two of 4 and 5% half-way, as all rates take a step."""
    world = World(np.array([0.04, 0.05, rate]), drift=drift, drift_shape="step")
    tested = repaired(f"{rate} {drift}", policy, [1, 1], {7: append}, world, runs)
    found = []
    for batch in tested.case.batches(settings):
        for _ in tested.looks(batch, an_epoch=1):
            pass
        last = batch.cells.outcome.n[np.array(batch.opened) >= batch.now - 1.5 * DAY, :, 0].sum(axis=0)
        found.append(last[:, -1] / last.sum(axis=1))
    return np.concatenate(found)


def fair_trial(settings: Settings) -> list[str]:
    """The drift is always the one that would mislead: against a better variant, and for a worse one."""
    rows, misses, runs = [], [], 20
    for policy in ("adaptive", "thompson", "top_two", "epsilon_greedy"):
        better, worse = (late_share(policy, *world, runs, settings) for world in ((0.065, -0.5), (0.04, 1)))
        rows.append([policy, f"{len(better):,}", average(100 * better), average(100 * worse)])
        if better.mean() < 1 / 3 or worse.mean() > 1 / 3:
            misses.append(f"{policy} misjudged a late variant")
    table(["A late variant's share, in %", "Runs", "6.5%, and rates halve", "4%, and rates double"], rows)
    return misses
