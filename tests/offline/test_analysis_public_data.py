"""Expected values were computed with scipy and statsmodels, and stand in the data's README."""

import pandas as pd
import pytest
import tea_tasting as tt

from allocator import analyze
from allocator.stats.fixed import goodness_of_fit
from tests.support.public_data import ABSENT, DATA

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=ABSENT)
EMAILS = {"variant": "segment", "control": "No E-Mail", "resamples": 99}


def counts(metric):
    return [(one.key, one.conversions, one.subjects) for one in metric.variants]


def test_a_log_of_views_and_clicks():
    found = analyze(
        DATA / "homepage_actions.csv",
        variant="group",
        subject="id",
        event="action",
        time="timestamp",
        metric="click",
    )
    [metric] = found.metrics
    assert counts(metric) == [("control", 932, 3332), ("experiment", 928, 2996)]
    assert metric.comparisons[0].classical.z.p_value == pytest.approx(0.0088301, abs=5e-8)
    assert metric.comparisons[0].bayesian.probability_better == pytest.approx(0.99557, abs=5e-6)
    assert found.split_chi_square.p_value == pytest.approx(2.4e-5, abs=5e-7)


def test_unsorted_rows_with_subjects_in_both_groups():
    found = analyze(
        DATA / "ab_data.csv.gz", variant="group", subject="user_id", time="timestamp", metric="converted"
    )
    assert (found.source.rows, found.subjects, found.source.in_two_variants) == (294_478, 290_584, 1895)
    assert counts(found.metrics[0]) == [("control", 17_687, 145_294), ("treatment", 17_486, 145_290)]
    assert found.metrics[0].comparisons[0].classical.z.p_value == pytest.approx(0.25412, abs=5e-6)


def test_three_variants_with_skewed_spend():
    bought, spend = analyze(DATA / "hillstrom.csv", metric=["conversion", "spend:value"], **EMAILS).metrics
    assert counts(bought) == [
        ("No E-Mail", 122, 21_306),
        ("Mens E-Mail", 267, 21_307),
        ("Womens E-Mail", 189, 21_387),
    ]
    assert [one.classical.welch_t.p_value for one in spend.comparisons] == pytest.approx(
        [1.1638e-7, 0.0011294], rel=5e-5
    )


def test_cuped_and_ratios_agree_with_tea_tasting():
    frame = pd.read_csv(DATA / "hillstrom.csv")
    theirs = tt.Experiment(
        {"spend": tt.Mean("spend", "history"), "spend/visit": tt.RatioOfMeans("spend", "visit")},
        variant="segment",
    ).analyze(frame, control="No E-Mail", all_variants=True)
    ours = analyze(frame, metric=["spend", "spend/visit:ratio"], covariate="spend=history", **EMAILS)
    for metric in ours.metrics[:2]:
        for one in metric.comparisons:
            expected = theirs[one.baseline, one.variant][metric.key]
            assert one.difference == pytest.approx(expected.effect_size, rel=1e-9)
            assert one.lead.p_value == pytest.approx(expected.pvalue, rel=1e-5)


def test_semicolons_and_decimal_commas():
    [metric] = analyze(
        DATA / "semicolons.csv", variant="experimentVariant", metric="value", resamples=99
    ).metrics
    assert [one.mean for one in metric.variants] == pytest.approx([10.027, 27.321], abs=5e-4)
    assert metric.comparisons[0].classical.welch_t.p_value == pytest.approx(0.038694, abs=5e-7)


def test_the_weeks_of_faulty_randomisation_fail_the_split():
    frame = pd.read_csv(DATA / "upworthy_counts.csv")
    flagged = {True: [], False: []}
    for rows in frame.groupby("clickability_test_id").indices.values():
        sizes, week = frame.impressions.to_numpy(float)[rows], frame.test_week[rows[0]]
        flagged[201325 <= week <= 201401].append(goodness_of_fit(sizes, sizes**0).p_value < 0.001)
    assert [(sum(flags), len(flags)) for flags in flagged.values()] == [(735, 1058), (18, 3815)]


def test_visits_that_a_mail_caused_adjust_nothing_but_explain_most_of_its_gain():
    graph = "variant -> visit -> spend; history -> spend"
    found = analyze(
        DATA / "hillstrom.csv", metric="spend", covariate=["history", "visit"], graph=graph, **EMAILS
    )
    assert [one.left_out for one in found.models.covariates] == [None, "moved"]
    assert found.metrics[0].comparisons[0].lead.p_value == pytest.approx(1.1638e-7, rel=0.1)
    assert found.models.graph.effects[2].through[0].share == pytest.approx(0.71, abs=0.005)


def test_rows_with_the_wrong_page_can_be_left_out():
    right = "group=control and landing_page=old_page or group=treatment and landing_page=new_page"
    found = analyze(
        DATA / "ab_data.csv.gz", variant="group", subject="user_id", metric="converted", where=right
    )
    assert (found.source.rows, found.source.in_two_variants) == (294_478 - 3893, 0)
