"""Estimates against tea-tasting, statsmodels and scipy, and error rates by seeded simulation."""

import numpy as np
import pandas as pd
import pytest
import tea_tasting
from scipy import stats
from statsmodels.stats.contingency_tables import StratifiedTable

from allocator.counts.counts import stratify
from allocator.results.evidence import Evidence
from allocator.stats.sequential import Design
from tests.metrics.peeking import WORLDS, looks
from tests.support.builders import epochs, experiment, rates, rows, run_state
from tests.support.public_data import ABSENT, DATA

VALUE = {"key": "m", "type": "value"}
RATIO = {"key": "r", "type": "ratio", "numerator": "m", "denominator": "n"}


def contrast(definition, counts):
    return Evidence(definition, counts, run_state(definition)).open(definition.metrics[0]).contrast


def test_a_stratum_is_a_run_of_equal_weights_within_a_group():
    table = epochs([[1, 1], [1, 1], [1, 1], [1, 3], [1, 2], [1, 3], [1, 1]], group=[1, 2, 1, 2, 1, 2, 1])
    strata = stratify(table)
    assert strata.labels.tolist() == [0, 3, 0, 4, 1, 4, 2]
    assert strata.group.tolist() == [1, 1, 1, 2, 2]


def test_rates_agree_with_mantel_haenszel():
    n, x = np.array([[5000, 5000], [3000, 9000]]), np.array([[500, 560], [900, 2750]])
    found = contrast(experiment(), rates([*n, [0, 70]], m=[*x, [0, 70]]))
    table = StratifiedTable([np.stack([b, a - b], axis=1)[::-1] for a, b in zip(n, x, strict=True)])
    assert 1 + found.lift == pytest.approx(table.riskratio_pooled)
    assert found.difference**2 / found.variance == pytest.approx(table.test_null_odds().statistic, rel=0.01)


def generated():
    rng = np.random.default_rng(1)
    variant, before = rng.integers(0, 3, 3000), rng.gamma(2, 10, 3000)
    orders = rng.poisson(before / 20)
    spend = orders * rng.lognormal(3 + 0.1 * variant, 0.5)
    return pd.DataFrame({"variant": variant, "m": spend, "n": orders, "before": before})


def hillstrom():
    if not DATA.exists():
        pytest.skip(ABSENT)
    table = pd.read_csv(DATA / "hillstrom.csv")
    variant = table.segment.map({"No E-Mail": 0, "Mens E-Mail": 1, "Womens E-Mail": 2})
    return pd.DataFrame({"variant": variant, "m": table.spend, "n": table.visit, "before": table.history})


@pytest.mark.parametrize("source", [generated, hillstrom])
@pytest.mark.parametrize("method", ["mean", "cuped", "ratio"])
def test_fixed_horizon_estimates_agree_with_tea_tasting(source, method):
    table = source()
    metrics = [VALUE, {"key": "n", "type": "count"}]
    definition = experiment(3, [RATIO, *metrics] if method == "ratio" else metrics)
    covariates = {"m": table.before.to_numpy()} if method == "cuped" else None
    found = contrast(definition, rows(definition, table.variant, covariates, m=table.m, n=table.n))
    theirs = tea_tasting.RatioOfMeans(
        "m", "n" if method == "ratio" else None, "before" if covariates else None
    )
    for at in (0, 1):
        expected = theirs.analyze(table, 0, at + 1, "variant")
        assert (found.baseline[at], found.variant[at]) == pytest.approx(
            (expected.control, expected.treatment)
        )
        assert found.difference[at] / found.standard_error[at] == pytest.approx(expected.statistic)


def test_cuped_with_missing_covariates_equals_a_t_test_of_adjusted_rows():
    table = generated().query("variant < 2")
    known = table.before.where(table.before > 12)
    slope = table.m.cov(known) / known.var()
    adjusted = table.m - slope * (known - known.mean()).fillna(0)
    expected = stats.ttest_ind(adjusted[table.variant == 1], adjusted[table.variant == 0], equal_var=False)
    definition = experiment(metrics=[VALUE])
    found = contrast(definition, rows(definition, table.variant, {"m": known.to_numpy()}, m=table.m))
    assert found.difference / found.standard_error == pytest.approx(expected.statistic)


def test_a_correlation_of_seven_tenths_halves_the_variance():
    rng, definition = np.random.default_rng(1), experiment(metrics=[VALUE])
    before, noise = rng.normal(size=(2, 40_000))
    columns = {"variant": np.arange(40_000) % 2, "m": 5 + 0.7 * before + 0.51**0.5 * noise}
    adjusted = contrast(definition, rows(definition, covariates={"m": before}, **columns))
    plain = contrast(definition, rows(definition, **columns))
    assert adjusted.variance_removed == pytest.approx(0.49, abs=0.01)
    assert adjusted.variance / plain.variance == pytest.approx(0.51, abs=0.01)


@pytest.mark.parametrize("world", WORLDS)
def test_peeking_under_drift_and_shifting_weights_keeps_alpha(world):
    design, alarms = Design(0.05, 0.5), np.zeros((200, 1), dtype=bool)
    for _, found in looks(world, [0.5, 0.2, 0.05, 0.9], 3000, 200, np.random.default_rng(1)):
        alarms |= design.read(found).significant
    assert alarms.mean() <= 0.05


def test_a_lucky_conversion_in_a_tiny_variant_is_no_evidence():
    found = contrast(experiment(), rates([19_800, 200], m=[40, 4]))
    assert not Design(0.05, 0.5).read(found).significant


@pytest.mark.parametrize("variant", [0, 1])
def test_a_margin_is_met_by_a_variant_with_nothing_to_take_a_lift_of(variant):
    """One variant has 100 refunds and the other has none."""
    definition, group = experiment(metrics=[VALUE]), np.arange(4000) % 2
    refunded = (np.arange(4000) < 200) * (group != variant) * np.random.default_rng(1).gamma(2, 10, 4000)
    found = contrast(definition, rows(definition, group, m=refunded))
    reading = Design(0.05, 0.1).read(found)
    assert np.isnan(found.lift)
    assert reading.rules_out(1, 0.1, found.baseline) == (variant == 1)
    assert reading.rules_out(-1, 0.1, found.baseline) == (variant == 0)
