"""How many subjects it takes to find a true effect."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from allocator.metrics import conversion
from allocator.model.moments import Floats, Moments
from allocator.offline.planning import plan
from allocator.offline.simulation.world import World, conversions
from allocator.stats.sequential import Design
from loadtest.proof import outcomes
from loadtest.proof.peeking import looks
from loadtest.proof.study import ALPHA, Case, Settings, experiment, share
from loadtest.report import Failed, table

POWER = 0.8
PLANS: dict[str, dict[str, Any]] = {
    "13% against 15%": {"baseline": 0.13, "target": 0.15},
    "5%, lift of 10%, one-sided": {"baseline": 0.05, "mde": 0.1, "sides": 1},
    "2%, lift of 20%, split 80/20": {"baseline": 0.02, "mde": 0.2, "weights": [4, 1]},
    "30%, lift of 10%, 4 variants": {"baseline": 0.3, "mde": 0.1, "weights": [1, 1, 1, 1]},
    "Mean 1, sd 1, lift of 10%": {"baseline": 1, "sd": 1, "mde": 0.1},
}
# The base rate, the lift that was planned for, and the true one.
RACES = [(0.05, 0.05, 0.05), (0.05, 0.2, 0.2), (0.3, 0.1, 0.1), (0.05, 0.05, 0.2), (0.05, 0.1, 0.05)]
LOOKS_A_PLAN = 50


def subjects_to_find(case: Case, settings: Settings) -> Floats:
    """For each run, at the first end of an epoch where the last variant is significant. Else infinite."""
    found = []
    for batch in case.batches(settings):
        first = np.full(batch.runs, np.inf)
        for look in looks(batch, an_epoch=1):
            first[look.reading.significant[:, 0, -1] & np.isinf(first)] = batch.subjects
        found.append(first)
    return np.concatenate(found)


def cuped(settings: Settings) -> list[str]:
    plain, adjusted = (
        subjects_to_find(
            Case("cuped", experiment([1, 1], metric={"type": "value"}), world, 2000), settings
        ).clip(max=world.subjects)
        for passed in (False, True)
        for world in [World(np.array([1, 1.1]), 2000, 14, outcome=outcomes.correlated(0.7, passed=passed))]
    )
    ratio = adjusted.mean() / plain.mean()
    error = (adjusted - ratio * plain).std() / plain.mean() / np.sqrt(len(plain))
    cells = f"{len(plain):,}", f"{plain.mean():,.0f}", f"{adjusted.mean():,.0f}", f"{ratio:.2f} ± {error:.2f}"
    table(["Mean subjects to a result", "Runs", "Plain", "CUPED", "Ratio"], [["Correlation 0.7", *cells]])
    return [f"CUPED needed {ratio:.2f} of the subjects"] if ratio > 0.6 else []


def power_as_planned(name: str, mode: str, settings: Settings) -> tuple[int, Floats]:
    """The total that `plan` gives for a mode, and when each run of that size found the effect."""
    question = PLANS[name]
    answer = plan(**question)
    size, weights = getattr(answer, mode), question.get("weights", [1, 1])
    metric, outcome = (
        ({"type": "value"}, outcomes.correlated(0, passed=False)) if answer.sd else ({}, conversions)
    )
    analysis = {"mde": answer.mde, "sides": answer.sides, "planned_subjects": size.planned_subjects}
    means = np.array([answer.baseline] * (len(weights) - 1) + [answer.target])
    tested = experiment(weights, metric=metric, **analysis)
    case = Case(name + mode, tested, World(means, size.total_subjects, 1, outcome=outcome), 3000)
    return size.total_subjects, subjects_to_find(case, settings)


def plans(settings: Settings) -> list[str]:
    rows, misses = [], []
    for name in PLANS:
        rows.append([name])
        for mode in ("sequential", "planned"):
            total, first = power_as_planned(name, mode, settings)
            found = np.isfinite(first)
            rows[-1] += [f"{total:,}", share(found)]
            if abs(found.mean() - POWER) > 0.01 + 3 * np.sqrt(POWER * (1 - POWER) / len(found)):
                misses.append(f"the {mode} plan for {name} has a power of {found.mean():.1%}")
    table([f"Planned for 80% power; {len(found):,} runs", "Sequential", "Power", "Planned", "Power"], rows)
    return misses


def _ask_gbstats(python: Path, subjects: Floats, converted: Floats, **config: float) -> tuple[str, Floats]:
    asked = json.dumps({"subjects": subjects.tolist(), "conversions": converted.tolist(), "config": config})
    script = Path(__file__).with_name("gbstats_peer.py")
    done = subprocess.run([python, "-I", script], input=asked, capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"{python} could not run gbstats: {done.stderr.strip().splitlines()[-1:]}")
    answer = json.loads(done.stdout)
    return answer["version"], np.array([total or np.inf for total in answer["subjects"]])


def _race(python: Path, base: float, mde: float, lift: float, settings: Settings) -> tuple[str, Floats]:
    """[planned, mixture, gbstats, tuned gbstats; run]: all four read the same counts at the same looks."""
    planned, rng = plan(base, mde=mde).planned, settings.rng(f"{base} {mde} {lift}")
    assert planned
    assert planned.planned_subjects
    step = planned.planned_subjects // (2 * LOOKS_A_PLAN)
    subjects = step * np.arange(1, 3 * LOOKS_A_PLAN * max(mde / lift, 1) ** 2).astype(int)
    runs = settings.runs(4000 if (base, mde, lift) == RACES[0] else 500)
    converted = rng.binomial(step, [base, base * (1 + lift)], (runs, len(subjects), 2)).cumsum(axis=1)

    cells = Moments.of_rates(np.broadcast_to(subjects[:, None] * 1.0, converted.shape), converted * 1.0)[None]
    contrast, found = conversion.contrast(cells[..., 0], cells[..., 1]), []
    for progress in (2 * subjects / planned.planned_subjects, None):
        better = Design(ALPHA, mde, progress=progress).read(contrast).significant & (contrast.difference > 0)
        found.append(np.where(better.any(axis=1), 2 * subjects[better.argmax(axis=1)], np.inf))
    version, default = _ask_gbstats(python, subjects, converted)
    _, tuned = _ask_gbstats(python, subjects, converted, sequential_tuning_parameter=planned.planned_subjects)
    return version, np.array([*found, default, tuned])


def _needed(first: Floats) -> Floats:
    return np.quantile(first, POWER, axis=-1, method="inverted_cdf")


def against_gbstats(settings: Settings) -> list[str]:
    if not settings.gbstats:
        print("Not run: it needs --gbstats.\n")
        return []
    rows, ratios = [], []
    for base, mde, lift in RACES:
        version, first = _race(settings.gbstats, base, mde, lift, settings)
        runs, needed = first.shape[1], _needed(first)
        again = _needed(first[:, settings.rng("bootstrap").integers(runs, size=(200, runs))])
        ratios.append(needed[0] / needed[2])
        ratio = f"{ratios[-1]:.2f} ± {(again[0] / again[2]).std():.2f}"
        rows.append(
            [f"{base:.0%}, {mde:.0%}, {lift:.0%}", f"{runs:,}", *(f"{n:,.0f}" for n in needed), ratio]
        )
    peers = f"gbstats {version}", "gbstats, tuned"
    table(["Base, planned and true lift", "Runs", "Planned", "Sequential", *peers, "Planned ÷ gbstats"], rows)
    return [f"planned mode needed {ratios[0]:.2f} of gbstats's subjects"] if ratios[0] > 0.5 else []
