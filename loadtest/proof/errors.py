"""How often the test errs at any of its looks: with no effect, and with one."""

from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Bools, Floats
from loadtest.proof import cases
from loadtest.proof.peeking import Look, looks
from loadtest.proof.study import ALPHA, Case, Settings, exceeds, share
from loadtest.report import table


class Alarmed(NamedTuple):
    """For each run: whether any comparison was ever significant."""

    ours: Bools
    naive: Bools


def alarmed(case: Case, settings: Settings) -> dict[str, Alarmed]:
    """For everyone and, where there are segments, for any of them."""
    views = {case.name: False} | ({f"{case.name}; any segment": True} if case.experiment.segments else {})
    found = []
    for batch in case.batches(settings):
        ever = np.zeros((len(views), 2, batch.runs), dtype=bool)
        for look in looks(batch):
            for at, by_segment in enumerate(views.values()):
                view = Look(batch, look.labels, by_segment)
                ever[at] |= np.any([view.reading.significant, view.naive()], axis=(2, 3))
        found.append(ever)
    return {name: Alarmed(*ever) for name, ever in zip(views, np.concatenate(found, axis=2), strict=True)}


def false_positives(settings: Settings) -> list[str]:
    groups = cases.null_cases(), cases.null_metric_cases(), cases.null_segment_cases()
    return [miss for group in groups for miss in print_false_positives(group, settings)]


def print_false_positives(group: list[Case], settings: Settings) -> list[str]:
    found = {name: runs for case in group for name, runs in alarmed(case, settings).items()}
    table(
        ["No true effect", "Runs", "False positives", "z-test"],
        (
            [name, f"{len(ours):,}", share(ours), f"{naive.mean():.0%}"]
            for name, (ours, naive) in found.items()
        ),
    )
    return [f"false positives in {name}" for name, runs in found.items() if exceeds(runs.ours, ALPHA)]


def uncovered(case: Case, settings: Settings) -> Bools:
    """[lift or difference, run]: whether an interval ever left out the truth, in any of the segments."""
    control, others, found = case.world.means[..., :1], case.world.means[..., 1:], []
    for batch in case.batches(settings):
        ever = np.zeros((2, batch.runs), dtype=bool)
        for look in looks(batch, by_segment=bool(case.experiment.segments)):
            ever[0] |= _leaves_out(look.reading.lift_interval, others / control - 1)
            ever[1] |= _leaves_out(look.reading.difference_interval, others - control)
        found.append(ever)
    return np.concatenate(found, axis=1)


def _leaves_out(interval: Floats, truth: Floats) -> Bools:
    outside: Bools = ((truth < interval[0]) | (truth > interval[1])).any(axis=(1, 2))
    return outside


def coverage(settings: Settings) -> list[str]:
    rows, misses = [], []
    for case in cases.lifted_cases():
        # Under drift or delay the lift stays put, but there is no one true difference.
        steady = not (case.world.drift or case.world.delayed)
        lift, difference = uncovered(case, settings)
        rows.append([case.name, f"{len(lift):,}", share(~lift), share(~difference) if steady else ""])
        if exceeds(lift, ALPHA) or (steady and exceeds(difference, ALPHA)):
            misses.append(f"coverage in {case.name}")
    table(["A true lift, of 20% unless named", "Runs", "Lift covered", "Difference covered"], rows)
    return misses
