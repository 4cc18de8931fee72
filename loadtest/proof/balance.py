"""A covariate that the variant moves: how often the check rings, and whether the test is misled meanwhile."""

import numpy as np

from allocator.counts.moments import Moments, Pair, Sample
from allocator.metrics import kinds
from allocator.metrics.balance import balance
from allocator.model.experiment import DEFAULT_MDE
from allocator.model.metric import Metric
from allocator.stats.arrays import Bools
from allocator.stats.sequential import ALARM_BELOW, Design
from loadtest.proof.study import ALPHA, Settings, exceeds, share
from loadtest.report import table

SUBJECTS, RUNS_AT_ONCE = 10_000, 100
ENDS = np.geomspace(100, SUBJECTS, 49).astype(np.intp)  # a tenth apart
# The variant's share, the factor by which it moves the covariate, and the runs. It never moves the outcome.
CASES = {
    "Not moved": (0.5, 1, 2000),
    "Not moved, split 95/5": (0.05, 1, 2000),
    "Moved by 5%": (0.5, 1.05, 500),
    "Moved by 15%": (0.5, 1.15, 500),
    "Moved by 50%": (0.5, 1.5, 500),
}


def peeked(split: float, factor: float, runs: int, rng: np.random.Generator) -> tuple[Bools, Bools, Bools]:
    """Whether the check ever rang, and the test was significant ever and at the end, at ρ = 0.7."""
    look, run = (
        ENDS.searchsorted(np.arange(SUBJECTS), "right").repeat(runs),
        np.tile(np.arange(runs), SUBJECTS),
    )
    variant, habit = rng.random(len(run)) < split, rng.gamma(0.5, 2, len(run))
    y, x = (rng.poisson(1.2 * habit * scale) * 1.0 for scale in (1, np.where(variant, factor, 1)))
    ones = np.ones(len(y))
    each = Moments(Sample.each(y, ones), (y > 0) * 1.0, pair=Pair(Sample.each(x, ones), y, 0 * y))
    cells = each.pool((look * runs + run) * 2 + variant, len(ENDS) * runs * 2)
    cells = cells.map(lambda array: array.reshape(-1, runs, 2))
    design, pair = Design(ALPHA, DEFAULT_MDE), (np.array([0]), np.array([1]))
    rang, significant = np.zeros((2, runs, 1), dtype=bool)
    for seen in range(len(ENDS)):
        strata = cells[: seen + 1].merged()[None]
        moved = balance(strata, 1).p_value < ALARM_BELOW
        plain, adjusted = (
            design.significant(kinds.contrast(Metric("m", "count"), one, *pair))
            for one in (Moments(strata.outcome, strata.conversions), strata)
        )
        rang |= moved
        significant |= (latest := np.where(moved, plain, adjusted))
    return rang[:, 0], significant[:, 0], latest[:, 0]


def alarms(settings: Settings) -> list[str]:
    rows, misses = [], []
    for name, (split, factor, usual) in CASES.items():
        rng, runs = settings.rng(name), settings.runs(usual)
        batches = [min(RUNS_AT_ONCE, runs - done) for done in range(0, runs, RUNS_AT_ONCE)]
        rang, significant, lasted = np.hstack([peeked(split, factor, size, rng) for size in batches])
        rows.append(
            [name, f"{runs:,}", share(rang, 2 if factor == 1 else 1), share(significant), share(lasted)]
        )
        if factor == 1 and (exceeds(rang, ALARM_BELOW) or exceeds(significant, ALPHA)):
            misses.append(f"false alarms or positives with a covariate: {name}")
    table(["The covariate", "Runs", "Reported", "Significant at any look", "At the last look"], rows)
    return misses
