"""Joint tests, categories and assumptions. The figures marked R are from R 4.5.3 on the same rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from allocator.model.fixed_horizon import Method
from allocator.offline.modelling.joint import equal_means
from allocator.offline.modelling.subjects import Subjects
from tests.support.shoppers import modelled, shoppers


def test_manova_agrees_with_r():
    found = modelled(shoppers(), metric=["spend", "visits", "q1"], joint=True).models.joint
    pillai = found.manova[0]  # R: summary(manova(cbind(spend, visits, q1) ~ group))
    assert (pillai.statistic, *pillai.df) == pytest.approx((0.19748235, 6, 2992))
    assert pillai.p_value == pytest.approx(3.1542248e-64, rel=1e-5, abs=0)


def test_johansens_test_of_one_outcome_is_statsmodels_welch_anova():
    frame = shoppers(40)
    subjects = Subjects(["a", "b", "c"], frame.account.to_numpy() % 3, None, 0.05, Method())
    moments = [subjects.mean_and_covariance(frame[["spend"]].to_numpy(), at) for at in range(3)]
    ours, welch = equal_means(subjects, moments, range(3)), anova_oneway(frame.spend, frame.group)
    assert (ours.statistic, *ours.df, ours.p_value) == pytest.approx(
        (welch.statistic, *welch.df, welch.pvalue)
    )


def test_a_plan_agrees_with_scipys_chi_square_and_needs_no_metric():
    frame = shoppers(300)
    frame.loc[::5, "plan"] = None
    result = modelled(frame, metric=(), outcome="plan")
    found, table = result.models.outcomes[0], pd.crosstab(frame.group, frame.plan.fillna("(empty)"))
    assert found.counts == table.loc[["control", "b", "c"], found.levels].to_numpy().tolist()
    assert found.test.p_value == pytest.approx(stats.chi2_contingency(table).pvalue)
    assert (result.metrics, result.decision.reason) == ([], "no_metric")


def test_a_sparse_table_is_tested_by_permutation():
    frame = pd.DataFrame({"group": ["control"] * 4 + ["b"] * 4, "cup": [*"mmmtmttt"]})
    found = modelled(frame, metric=(), outcome="cup", resamples=9999).models.outcomes[0]
    assert found.test.p_value == pytest.approx(34 / 70, abs=0.02)  # Fisher's lady tasting tea, two-sided


def test_a_rating_agrees_with_scipys_brunner_munzel_and_rs_polr():
    frame = shoppers()
    found = modelled(frame, outcome="rating:ordered").models.outcomes[0].comparisons[1]
    control, c = (frame.rating[frame.group == key] for key in ("control", "c"))
    assert found.test.p_value == pytest.approx(stats.brunnermunzel(control, c).pvalue)
    assert found.superiority.value == pytest.approx(stats.mannwhitneyu(c, control).statistic / 500**2)
    odds = found.odds_ratio  # R: MASS::polr(factor(rating) ~ group), without b
    assert (np.log(odds.value), odds.standard_error) == pytest.approx((0.52877951, 0.11387767), rel=1e-3)


def test_words_take_the_order_that_is_given():
    frame = shoppers(300).assign(rank=lambda x: x.plan.map({"free": 1, "basic": 2, "pro": 10}))
    words, ranks = modelled(frame, outcome=["plan:Free < basic < gold < pro", "rank:ordered"]).models.outcomes
    assert (words.levels, words.comparisons) == (["free", "basic", "pro"], ranks.comparisons)
    for outcome, cause in [("plan:free<pro", "also has 'basic'"), ("plan:ordered", "give their order")]:
        with pytest.raises(ValueError, match=cause):
            modelled(frame, outcome=outcome)


def test_ratings_that_one_variant_withholds_are_counted_and_warned_of():
    frame = shoppers()
    frame["rating"] = frame.rating.where((frame.group != "c") | (frame.rating > 2))
    found = modelled(frame, outcome="rating:ordered").models.outcomes[0]
    assert f"control 0, b 0, c {frame.rating.isna().sum()}" in found.notes[0]
    assert "no longer comparable" in found.warnings[0]


def test_copies_within_clusters_change_no_p_value():
    frame = shoppers(150)
    options = {
        "metric": ["q1", "q2"],
        "joint": True,
        "outcome": ["plan", "rating:ordered"],
        "cluster": "account",
    }

    def p_values(models):
        assert not models.joint.manova
        tests = [one.test for each in (models.joint, *models.outcomes) for one in each.comparisons]
        return [one.p_value for one in (models.joint.lead, models.outcomes[0].test, *tests)]

    once, copied = (modelled(frame.loc[frame.index.repeat(n)], **options).models for n in (1, 9))
    assert p_values(copied) == pytest.approx(p_values(once))


@pytest.mark.parametrize(("metric", "cause"), [("spend", "two or more"), (["spend", "twice"], "'twice'")])
def test_a_joint_test_needs_two_different_outcomes(metric, cause):
    with pytest.raises(ValueError, match=cause):
        modelled(shoppers(60).assign(twice=lambda x: 2 * x.spend), metric=metric, joint=True)


def checks(control, b):
    frame = pd.DataFrame({"group": ["control"] * len(control) + ["b"] * len(b), "spend": [*control, *b]})
    return modelled(frame, assumptions=True).models.assumptions


def test_assumptions_raise_no_alarm_where_the_sample_makes_them_irrelevant():
    chance = np.random.RandomState(0)
    control, b = chance.exponential(1, 2000), chance.exponential(3, 4000)
    normality, variance = checks(control, b)
    assert max(normality.p_value, variance.p_value) < 1e-20
    assert not normality.matters
    assert not variance.matters


def test_assumptions_that_the_leading_test_needs_are_flagged_with_scipys_p_values():
    chance = np.random.RandomState(0)
    two_humps = [np.repeat([0, 10], 8) + chance.normal(0, 0.1, 16) for _ in range(2)]
    normality, variance = checks(*two_humps)
    assert normality.p_value == pytest.approx(2 * min(stats.shapiro(one).pvalue for one in two_humps))
    assert (normality.matters, variance.matters) == (True, False)
    control, b = chance.lognormal(0, 1, 200), 8 * chance.lognormal(0, 1, 30)
    normality, variance = checks(control, b)
    assert variance.p_value == pytest.approx(stats.levene(control, b, center="median").pvalue)
    assert (normality.matters, variance.matters) == (False, True)
