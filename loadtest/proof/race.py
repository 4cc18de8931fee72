"""The subjects needed for 80% power, beside GrowthBook's gbstats on the same counts at the same looks."""

import json
import subprocess
from pathlib import Path

import numpy as np

from allocator.counts.moments import Moments, Sample
from allocator.metrics.conversion import ConversionEstimator
from allocator.metrics.value import ValueEstimator
from allocator.model.experiment import DEFAULT_MDE
from allocator.offline.planning import plan
from allocator.offline.simulation.world import conversions
from allocator.stats.arrays import Bools, Floats
from allocator.stats.sequential import PLAN_OVERRUN, Design
from loadtest.proof import outcomes
from loadtest.proof.speed import POWER
from loadtest.proof.study import ALPHA, Settings
from loadtest.report import Failed, table

# The base rate, the lift that was planned for, and the true one.
RACES = [(0.05, 0.05, 0.05), (0.05, 0.2, 0.2), (0.3, 0.1, 0.1), (0.05, 0.05, 0.2), (0.05, 0.1, 0.05)]
LOOKS_A_PLAN = 50
# With both tests as they come: the metric, the share who convert or buy, and the true lift.
DEFAULTS = [
    *(("conversion", 0.05, lift) for lift in (0.04, 0.1, 0.3, 0.6, 1, -0.3)),
    ("conversion", 0.5, 0.1),
    *(("revenue", 0.05, lift) for lift in (0.2, 1)),
]
SIGMA = 1.2


def _ask_gbstats(
    python: Path, subjects: Floats, sums: Floats, side: int = 1, **config: float
) -> tuple[str, Floats]:
    asked = json.dumps({"subjects": subjects.tolist(), "sums": sums.tolist(), "side": side, "config": config})
    script = Path(__file__).with_name("gbstats_peer.py")
    done = subprocess.run([python, "-I", script], input=asked, capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"{python} could not run gbstats: {done.stderr.strip().splitlines()[-1:]}")
    answer = json.loads(done.stdout)
    return answer["version"], np.array([total or np.inf for total in answer["subjects"]])


def _ours(subjects: Floats, converted: Floats, mde: float, planned: float | None) -> Floats:
    n = np.broadcast_to(subjects[:, None].astype(float), converted.shape)
    cells = Moments.of_rates(n, converted.astype(float))[None]
    contrast = ConversionEstimator().contrast(cells[..., 0], cells[..., 1])
    design = Design(ALPHA, mde, progress=2 * subjects / planned if planned else None)
    return _first(subjects, design.significant(contrast) & (contrast.difference > 0))


def _first(subjects: Floats, found: Bools) -> Floats:
    return np.where(found.any(axis=1), 2 * subjects[found.argmax(axis=1)], np.inf)


def _race(python: Path, base: float, mde: float, lift: float, settings: Settings) -> tuple[str, Floats]:
    """Subjects to significance [test, run]: the mixture, gbstats, tuned gbstats, then one or more plans."""
    size, rng = plan(base, mde=mde).planned, settings.rng(f"{base} {mde} {lift}")
    assert size
    assert size.planned_subjects
    step = size.planned_subjects // (2 * LOOKS_A_PLAN)
    subjects = step * np.arange(1, 3 * LOOKS_A_PLAN * max(mde / lift, 1) ** 2).astype(int)
    runs = settings.runs(4000 if (base, mde, lift) == RACES[0] else 500)
    converted = rng.binomial(step, [base, base * (1 + lift)], (runs, len(subjects), 2)).cumsum(axis=1)

    version, default = _ask_gbstats(python, subjects, converted[..., None])
    _, tuned = _ask_gbstats(
        python, subjects, converted[..., None], sequential_tuning_parameter=size.planned_subjects
    )
    found = [_ours(subjects, converted, mde, None), default, tuned]
    if lift != mde:
        return version, np.array([*found, _ours(subjects, converted, mde, size.planned_subjects)])
    # A plan's power stops rising where its boundary ends, so look for the smallest plan that gets there.
    for end in np.flatnonzero(np.abs(2 * subjects / size.total_subjects - 1) < 0.25):
        planned = (2 * subjects[end] + 1) / PLAN_OVERRUN
        found.append(_ours(subjects[: end + 1], converted[:, : end + 1], mde, planned))
    return version, np.array(found)


def _needed(first: Floats) -> Floats:
    """For the best of the plans, and then for each of the other three tests."""
    needed = np.quantile(first, POWER, axis=-1, method="inverted_cdf")
    return np.array([needed[3:].min(axis=0), *needed[:3]])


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


def _race_by_default(python: Path, metric: str, base: float, lift: float, settings: Settings) -> Floats:
    """Subjects to significance [ours or gbstats, run], with looks 4% apart."""
    revenue, rng = metric == "revenue", settings.rng(f"{metric} {base} {lift}")
    one_look = plan(base, target=base * (1 + lift)).subjects_per_variant * (
        np.exp(SIGMA**2) if revenue else 1
    )
    subjects = np.ceil(one_look / 4 * 1.04 ** np.arange(80))
    new = np.tile(np.diff(subjects, prepend=0).astype(np.intp)[:, None], (settings.runs(1000), 1, 2))
    draw = outcomes.revenue(SIGMA) if revenue else conversions
    added = draw(rng, new, np.broadcast_to([base, base * (1 + lift)], new.shape))
    squares = added.outcome.spread + added.outcome.total * added.outcome.mean
    n, total, squares, events = (
        one.cumsum(axis=1) for one in (added.outcome.n, added.outcome.total, squares, added.conversions)
    )
    cells = Moments(Sample(n, total, squares - total**2 / n), events)[None]
    contrast = (ValueEstimator() if revenue else ConversionEstimator()).contrast(cells[..., 0], cells[..., 1])
    ours = Design(ALPHA, DEFAULT_MDE).significant(contrast) & (lift * contrast.difference > 0)
    sums = np.stack([total, squares] if revenue else [total], axis=-1)
    return np.array([_first(subjects, ours), _ask_gbstats(python, subjects, sums, int(np.sign(lift)))[1]])


def by_default(settings: Settings) -> list[str]:
    if not settings.gbstats:
        print("Not run: it needs --gbstats.\n")
        return []
    rows, misses = [], []
    for metric, base, lift in DEFAULTS:
        first = _race_by_default(settings.gbstats, metric, base, lift, settings)
        name, runs = f"{metric}, {base:.0%}, {lift:+.0%}", first.shape[1]
        ours, theirs = np.quantile(first, POWER, axis=-1, method="inverted_cdf")
        resampled = first[:, settings.rng("bootstrap").integers(runs, size=(200, runs))]
        again = np.quantile(resampled, POWER, axis=-1, method="inverted_cdf")
        ratio = f"{ours / theirs:.2f} ± {(again[0] / again[1]).std():.2f}"
        rows.append([name, f"{runs:,}", f"{ours:,.0f}", f"{theirs:,.0f}", ratio])
        if ours > theirs:
            misses.append(f"{name} needed {ratio} of gbstats's subjects")
    table(["Metric, base and true lift", "Runs", "Allocator", "gbstats", "Ratio"], rows)
    return misses
