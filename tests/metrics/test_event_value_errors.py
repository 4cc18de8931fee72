"""A small seeded part of the simulations behind "Means and quantiles" in docs/evidence.md."""

from dataclasses import replace

import numpy as np
import pytest

from loadtest.proof import balance
from loadtest.proof.event_values import CASES, outcome

NULLS = ["p95, events nearly alike, 10 a subject", "median of ratings, on the edge in one variant", "mean"]
BANDITS = ["p95, Thompson, values double", "mean, Thompson, values double"]


def outcomes(name, runs):
    rng, case = np.random.default_rng(1), replace(CASES[name], subjects=min(CASES[name].subjects, 2000))
    return np.mean([outcome(case, rng) for _ in range(runs)], axis=0)


@pytest.mark.parametrize("name", NULLS + [pytest.param(name, marks=pytest.mark.extra) for name in BANDITS])
def test_peeking_finds_an_effect_that_is_not_there_in_at_most_alpha_of_runs(name):
    significant, covered = outcomes(name, 60)
    assert significant <= 0.05
    assert covered >= 0.95


def test_a_large_shift_is_found_and_its_size_is_in_every_interval():
    significant, covered = outcomes("p95 from 1.5 to 3.8", 40)
    assert significant == 1
    assert covered >= 0.95


@pytest.mark.parametrize("factor", [1, 1.5])
def test_peeking_reports_only_a_covariate_that_was_moved(factor):
    rang, _, lasted = balance.peeked(0.5, factor, 50, np.random.default_rng(1))
    assert rang.mean() == (factor > 1)
    assert not lasted.any()
