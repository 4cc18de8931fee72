"""Each figure against statsmodels, scipy or tea-tasting on the raw rows."""

import numpy as np
import pandas as pd
import pytest
import tea_tasting as tt
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats import contingency_tables, multitest, proportion, weightstats
from statsmodels.stats.anova import anova_lm

from allocator import analyze


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(1), 900
    group = rng.choice(["control", "b", "c"], n, p=[0.4, 0.35, 0.25])
    before, weekend = rng.normal(50, 10, n), rng.random(n) < 0.3
    return pd.DataFrame(
        {
            "group": group,
            "weekend": weekend,
            "before": before,
            "bought": (rng.random(n) < 0.3 + 0.08 * (group == "b")).astype(int),
            "spend": before + rng.normal(2 * (group == "b") + 3 * weekend, 10),
            "orders": rng.poisson(2, n),
        }
    )


@pytest.fixture(scope="module")
def found(frame):
    return analyze(frame, variant="group", metric=["bought", "spend"], factor="weekend", resamples=999)


def split(frame, column):
    return [frame[column][frame.group == key].to_numpy() for key in ("b", "control", "c")]


def figures(outcome):
    return outcome.statistic, outcome.p_value


def test_rates(frame, found):
    b, a, _ = split(frame, "bought")
    hits, sizes, comparison = [b.sum(), a.sum()], [len(b), len(a)], found.metrics[0].comparisons[0]
    tests = comparison.classical
    assert figures(tests.z) == pytest.approx(proportion.proportions_ztest(hits, sizes))
    assert figures(tests.chi_square) == pytest.approx(
        proportion.proportions_chisquare(np.array(hits), np.array(sizes))[:2]
    )
    assert figures(tests.fisher) == pytest.approx(
        tuple(stats.fisher_exact([[x, n - x] for x, n in zip(hits, sizes, strict=True)]))
    )
    assert comparison.lead.test == "z"
    newcombe = proportion.confint_proportions_2indep(hits[0], sizes[0], hits[1], sizes[1], method="newcomb")
    assert comparison.lead.difference_interval == pytest.approx(newcombe)
    assert comparison.effect_size.cohens_h == pytest.approx(
        proportion.proportion_effectsize(b.mean(), a.mean())
    )
    assert found.metrics[0].variants[0].interval == pytest.approx(
        proportion.proportion_confint(hits[1], sizes[1], method="wilson")
    )
    everyone = contingency_tables.Table(pd.crosstab(frame.group, frame.bought)).test_nominal_association()
    omnibus = found.metrics[0].omnibus
    assert (*figures(omnibus.chi_square), omnibus.chi_square.df) == pytest.approx(
        (everyone.statistic, everyone.pvalue, 2)
    )
    assert omnibus.permutation.p_value == pytest.approx(everyone.pvalue, abs=0.04)


def test_means(frame, found):
    b, a, _ = split(frame, "spend")
    comparison = found.metrics[1].comparisons[0]
    welch, means = comparison.classical.welch_t, weightstats.CompareMeans.from_data(b, a)
    assert (*figures(welch), welch.df) == pytest.approx(means.ttest_ind(usevar="unequal"))
    assert comparison.lead.test == "welch_t"
    assert comparison.lead.difference_interval == pytest.approx(means.tconfint_diff(usevar="unequal"))
    assert comparison.bootstrap.difference_interval == pytest.approx(
        comparison.lead.difference_interval, abs=0.3
    )
    assert figures(comparison.classical.mann_whitney) == pytest.approx(tuple(stats.mannwhitneyu(b, a)))
    assert comparison.effect_size.cohens_d == pytest.approx(
        means.ttest_ind()[0] * np.sqrt(1 / len(a) + 1 / len(b))
    )
    assert found.metrics[1].variants[0].interval == pytest.approx(weightstats.DescrStatsW(a).tconfint_mean())


@pytest.mark.parametrize("at", [0, 1])
def test_analysis_of_variance(frame, found, at):
    metric = found.metrics[at]
    assert figures(metric.omnibus.anova) == pytest.approx(tuple(stats.f_oneway(*split(frame, metric.key))))
    expected = anova_lm(ols(f"{metric.key} ~ C(group) * C(weekend)", frame).fit(), typ=2)
    two_way = metric.omnibus.two_way_anova
    for row, effect in enumerate((two_way.variant, two_way.factor, two_way.interaction)):
        assert figures(effect) == pytest.approx((expected.F.iloc[row], expected["PR(>F)"].iloc[row]))
        assert effect.df == (expected.df.iloc[row], expected.df.iloc[3])


def test_correlations(frame, found):
    [one] = found.correlations
    assert figures(one.pearson) == pytest.approx(tuple(stats.pearsonr(frame.bought, frame.spend)))
    assert figures(one.spearman) == pytest.approx(tuple(stats.spearmanr(frame.bought, frame.spend)))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("holm", "holm"), ("bonferroni", "bonferroni"), ("benjamini_hochberg", "fdr_bh")]
)
def test_corrections_cover_every_metric_and_variant(found, ours, theirs):
    leads = [one.lead for metric in found.metrics for one in metric.comparisons]
    rejected, expected, *_ = multitest.multipletests([lead.p_value for lead in leads], method=theirs)
    assert [lead.corrected[ours] for lead in leads] == pytest.approx(expected)
    assert ours != "holm" or [lead.significant for lead in leads] == rejected.tolist()


@pytest.mark.parametrize(("goal", "alternative"), [("increase", "greater"), ("decrease", "less")])
def test_one_side_looks_toward_the_goal(frame, goal, alternative):
    b, a, _ = split(frame, "spend")
    [metric] = analyze(frame, variant="group", metric="spend", sides=1, goal=goal, resamples=999).metrics
    tests, expected = (
        metric.comparisons[0].classical,
        stats.ttest_ind(b, a, equal_var=False, alternative=alternative),
    )
    assert tests.welch_t.p_value == pytest.approx(expected.pvalue)
    assert tests.permutation.p_value == pytest.approx(expected.pvalue, abs=0.04)
    assert tests.mann_whitney.p_value == pytest.approx(
        stats.mannwhitneyu(b, a, alternative=alternative).pvalue
    )


def test_cuped_and_ratios(frame):
    metrics = {"spend": tt.Mean("spend", "before"), "spend/orders": tt.RatioOfMeans("spend", "orders")}
    theirs = tt.Experiment(metrics, variant="group").analyze(frame[frame.group != "c"], control="control")
    ours = analyze(
        frame, variant="group", metric=["spend", "spend/orders:ratio"], covariate="spend=before", resamples=99
    )
    for metric in ours.metrics[:2]:
        one, expected = metric.comparisons[0], theirs[metric.key]
        assert (one.difference, one.lift) == pytest.approx((expected.effect_size, expected.rel_effect_size))
        assert one.classical.welch_t.statistic == pytest.approx(expected.statistic)
        assert one.lead.p_value == pytest.approx(expected.pvalue, rel=2e-3)
        lifts = expected.rel_effect_size_ci_lower, expected.rel_effect_size_ci_upper
        assert one.lead.lift_interval == pytest.approx(lifts, abs=1e-4)


def test_pairs():
    rng = np.random.default_rng(2)
    a = rng.normal(10, 3, 40)
    b = a + rng.normal(0.3, 1, 40)
    rows = pd.DataFrame(
        {"who": [*range(40), *range(41)], "group": ["control"] * 40 + ["b"] * 41, "y": [*a, *b, 99]}
    )
    rows["high"] = rows.y > 10
    found = analyze(rows.sample(frac=1, random_state=0), variant="group", metric=["y", "high"], pair="who")
    values, rates = (metric.comparisons[0] for metric in found.metrics)
    expected = stats.ttest_rel(b, a)
    assert figures(values.classical.paired_t) == pytest.approx(tuple(expected))
    assert values.lead.difference_interval == pytest.approx(tuple(expected.confidence_interval()))
    assert values.classical.permutation.p_value == pytest.approx(expected.pvalue, abs=0.02)
    assert values.difference == pytest.approx((b - a).mean())
    assert values.lead.why.endswith("partner: 1")
    assert rates.lead.p_value == pytest.approx(contingency_tables.mcnemar(pd.crosstab(a > 10, b > 10)).pvalue)


@pytest.mark.parametrize(("buyers", "expected"), [((182, 200), 0.350), ((181, 201), 0.313)])
def test_the_textbook_prices(buyers, expected):
    """One buyer more is the same as leaving the ties out."""
    totals = pd.DataFrame({"price": ["B", "A"], "n": [22_588, 23_739], "buyers": buyers})
    [metric] = analyze(totals, variant="price", control="B", trials="n", metric="buyers", sides=1).metrics
    assert metric.comparisons[0].classical.permutation.p_value == pytest.approx(expected, abs=5e-4)


def test_few_conversions_lead_with_fisher_and_skewed_values_with_a_permutation():
    rows = pd.DataFrame({"group": ["control", "b"] * 50, "y": [0.0] * 96 + [0, 30, 5, 900]})
    rows["any"] = rows.y > 0
    found = analyze(rows, variant="group", metric=["any", "y"], resamples=99)
    assert [metric.comparisons[0].lead.test for metric in found.metrics] == ["fisher", "permutation"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values", [[0] * 7, [1] * 7, [0.1] * 7, [1e9 + 0.1] * 7, [0, 1], [2.5, 7], [-1, -2, -4]]
)
@pytest.mark.parametrize("pair", [None, "who"])
def test_data_that_say_nothing_are_never_significant(values, pair):
    rows = pd.DataFrame({"y": values, "group": (["control", "b"] * 4)[: len(values)]})
    rows["who"] = rows.index // 2
    found = analyze(rows, variant="group", metric="y", pair=pair, resamples=99)
    [comparison] = found.to_dict()["metrics"][0]["comparisons"]
    assert all((test["p_value"] or 1) > 0.1 for test in comparison.get("classical", {}).values())
    assert not comparison.get("lead", {}).get("significant")
