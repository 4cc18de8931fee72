"""Regression adjustment, balance and clusters, against one interacted regression by statsmodels' formulas."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from allocator.offline.modelling import fitting
from allocator.present import numbers
from tests.support.shoppers import modelled, shoppers

BOTH = ["history", "region"]


def lin(frame, terms, **errors):
    centred = frame.assign(**{f"x{at}": term - term.mean() for at, term in enumerate(terms)})
    formula = f"spend ~ C(group, Treatment('control')) * ({' + '.join(f'x{at}' for at in range(len(terms)))})"
    fit = smf.ols(formula, centred).fit(**errors)
    return fit.params.iloc[1:3].tolist(), fit.bse.iloc[1:3].tolist()


def terms(frame):
    return [frame.history, 1.0 * (frame.region == "north"), 1.0 * (frame.region == "west")]


def figures(result):
    found = [one.difference for one in result.models.regressions[0].comparisons]
    return [one.value for one in found], [one.standard_error for one in found]


def test_it_is_lins_estimator_with_hc2_errors_and_sharpens_the_verdict():
    frame = shoppers()
    result = modelled(frame, covariate=BOTH)
    assert np.allclose(figures(result), lin(frame, terms(frame), cov_type="HC2"), rtol=1e-9)
    alone = modelled(frame, covariate="history")
    assert not alone.models.regressions
    assert [one.left_out for one in alone.models.covariates] == [None]
    removed = [one.metrics[0].comparisons[0].variance_removed for one in (alone, result)]
    assert 0.2 < removed[0] < removed[1]


def test_empty_cells_are_kept_with_a_term_of_their_own():
    frame = shoppers()
    frame.loc[::7, "history"] = np.nan
    frame.loc[::11, "region"] = None
    filled = frame.assign(history=frame.history.fillna(0))
    expected = lin(
        frame, [*terms(filled), 1.0 * frame.history.isna(), 1.0 * frame.region.isna()], cov_type="HC2"
    )
    result = modelled(frame, covariate=BOTH)
    assert np.allclose(figures(result), expected, rtol=1e-9)
    assert [sum(one.empty) for one in result.models.covariates] == [215, 137]
    assert "215" in result.models.regressions[0].notes[0]


@pytest.mark.parametrize("moved", ["visits", "plan", "known", "only_in_c", "mailed"])
def test_a_covariate_that_the_variant_moved_adjusts_nothing(moved):
    frame = shoppers()
    frame["known"] = frame.history.where((frame.group != "c") | (frame.index % 2 == 0))
    frame["only_in_c"] = np.where((frame.group == "c") & (frame.spend > 40), "coupon", "nothing")
    frame["mailed"] = frame.group != "control"
    result, without = modelled(frame, covariate=[*BOTH, moved]), modelled(frame, covariate=BOTH)
    assert [one.left_out for one in result.models.covariates] == [None, None, "moved"]
    assert (result.metrics, result.models.regressions) == (without.metrics, without.models.regressions)
    assert moved in result.health.warnings[0]
    alone = modelled(frame, covariate=moved)
    assert (alone.metrics, alone.models.covariates[0].left_out) == (modelled(frame).metrics, "moved")


def test_columns_that_add_nothing_change_nothing():
    frame = shoppers().assign(
        one=1, twice=lambda x: 2 * x.history + 1e9, id=lambda x: "u" + x.index.astype(str)
    )
    result = modelled(frame, covariate=[*BOTH, "one", "twice", "id"])
    assert np.allclose(figures(result), figures(modelled(frame, covariate=BOTH)))
    assert "twice" in result.models.regressions[0].notes[-1]


def test_numbers_are_categories_only_when_the_user_says_so():
    frame = shoppers().assign(shop=lambda x: x.region.map({"north": "7", "south": "3", "west": "9"}))
    named = modelled(frame, covariate=["history", "shop:category"])
    assert np.allclose(figures(named), figures(modelled(frame, covariate=BOTH)))
    frame.loc[5, "shop"] = "7O"
    with pytest.raises(ValueError, match=r"'7O' is not a number.*shop:category"):
        modelled(frame, covariate=["history", "shop"])


def test_clusters_give_the_regression_and_the_leading_test_clustered_errors():
    frame = shoppers(accounts=150)
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": frame.account}}
    result = modelled(frame, covariate=BOTH, cluster="account")
    ours, theirs = figures(result), lin(frame, terms(frame), **errors)
    assert ours[0] == pytest.approx(theirs[0])
    assert ours[1] == pytest.approx(theirs[1], rel=0.01)  # G / (G − 1) is each variant's, not the whole's
    plain, found = smf.ols("spend ~ C(group, Treatment('control'))", frame).fit(**errors), result.metrics[0]
    assert [one.difference for one in found.comparisons] == pytest.approx(plain.params.iloc[1:].tolist())
    t = [one.classical.welch_t.statistic for one in found.comparisons]
    assert t == pytest.approx(plain.tvalues.iloc[1:].tolist(), rel=0.01)
    assert result.subjects == 150
    assert "few clusters" not in " ".join(result.source.notes)
    assert "few clusters" in modelled(shoppers(accounts=60), cluster="account").source.notes[-1]


def test_a_rate_among_clusters_is_shown_as_a_rate():
    frame = shoppers(accounts=150).assign(bought=lambda x: x.q3 > 0)
    bought, spend = modelled(frame, metric=["bought", "spend"], cluster="account").metrics
    rate = frame[frame.group == "control"].bought.mean()
    assert numbers.mean(bought.kind, bought.variants[0].mean) == f"{rate:.2%}"
    assert "%" not in numbers.mean(spend.kind, spend.variants[0].mean)


def test_copying_each_subject_within_its_cluster_adds_no_evidence():
    frame = shoppers(150).assign(spend=lambda x: x.q2 + 10, bought=lambda x: x.q3 > 0)
    options = {"metric": ["spend", "bought", "spend/rating:ratio"], "cluster": "account", "segment": "region"}
    once, copied = modelled(frame, **options), modelled(frame.loc[frame.index.repeat(40)], **options)
    assert modelled(frame.loc[frame.index.repeat(40)]).decision.action == "ship"
    assert copied.decision.action == once.decision.action == "wait"
    for metrics in zip(
        once.metrics, copied.metrics, modelled(frame, metric=options["metric"]).metrics, strict=True
    ):
        a, b, unclustered = (one.comparisons[1] for one in metrics)
        assert b.sequential.p_value == pytest.approx(a.sequential.p_value)
        assert b.lead.p_value == pytest.approx(a.lead.p_value)
        assert b.bayesian.probability_better == pytest.approx(a.bayesian.probability_better, abs=1e-3)
        assert b.difference == pytest.approx(unclustered.difference)
        assert b.classical.welch_t.p_value == pytest.approx(unclustered.classical.welch_t.p_value, rel=0.1)
        assert (b.bootstrap, b.classical.permutation, b.classical.z) == (None, None, None)
    assert not copied.correlations


def test_accounts_that_keep_growing_get_a_verdict_from_their_closed_windows():
    frame = shoppers(accounts=150).assign(at=lambda x: 1_800_000_000 + 600 * x.index)
    result = modelled(frame, cluster="account", time="at", window="P2D")
    closed = frame[frame["at"] <= frame["at"].max() - 2 * 86_400].groupby("group").spend.mean()
    assert result.decision.action == "ship"
    assert result.metrics[0].comparisons[0].matured.difference == pytest.approx(closed.b - closed.control)
    assert "for an open window: 288" in " ".join(result.source.notes)


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (shoppers(300), {"cluster": "region"}, "3 of the values of 'region' are in more than one variant"),
        (shoppers(300, accounts=9), {"cluster": "account"}, "needs 5 clusters in each variant"),
        (shoppers(300, accounts=30), {"cluster": "account", "segment": "region"}, "more than one value of a"),
        (shoppers(300), {"cluster": "account", "factor": "region"}, "cannot go with --factor"),
        (shoppers(45), {"covariate": ["history", "q2"]}, "need 30 subjects in each variant"),
        (shoppers(60), {"covariate": ["history", "age"]}, "age"),
        (shoppers(60), {"joint": True, "trials": "rating"}, "not --trials"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        modelled(frame, **options)


def test_without_the_extra_the_error_names_it_and_cuped_still_works(monkeypatch):
    monkeypatch.setattr(fitting, "find_spec", lambda name: None)
    assert modelled(shoppers(300), covariate="history").metrics[0].comparisons[0].variance_removed
    with pytest.raises(ValueError, match=r"pip install 'ab-allocator\[models\]'"):
        modelled(shoppers(300), covariate=BOTH)
