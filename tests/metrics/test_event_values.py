"""Means and quantiles of the events' values, from single events to the verdict."""

import msgspec
import numpy as np
import pandas as pd
import pytest
import tea_tasting

from allocator.counts.events import Events
from allocator.counts.tally import SubjectRows, tally
from allocator.counts.trials import current_trials
from allocator.model.history import Focus, choose
from allocator.model.segments import EVERYONE, SegmentValue
from allocator.present.charts.figures import charts
from allocator.present.status import status
from allocator.results.evidence import Evidence
from allocator.results.history import history
from tests.support.builders import epochs, experiment, run_state

P95 = {"key": "load", "type": "quantile", "quantile": 0.95, "goal": "decrease"}
MEAN = {"key": "load", "type": "mean", "goal": "decrease"}
EITHER = pytest.mark.parametrize("load", [P95, MEAN], ids=["quantile", "mean"])


def timings(rng, variant, factor=1.0, views=3.0):
    """A subject's device sets half of the variance of its log load times. The p95 is 1.5 times `factor`."""
    subject = np.arange(len(variant)).repeat(rng.poisson(views, len(variant)))
    z = (rng.normal(size=len(variant))[subject] + rng.normal(size=len(subject))) / np.sqrt(2)
    return Events(subject, 1.5 * np.exp(0.5 * (z - 1.645)) * np.where(variant[subject], factor, 1))


def plus(events, subject, values):
    return Events(np.append(events.subject, [subject] * len(values)), np.append(events.value, values))


def counted(definition, variant, events, row=None, weights=None, segment=None, **totals):
    row = np.zeros_like(variant) if row is None else row
    weights = [definition.starting_weights()] * (row.max() + 1) if weights is None else weights
    rows = SubjectRows(
        row, variant, totals, segments=[] if segment is None else [segment], events={"load": events}
    )
    axis = [EVERYONE, *(SegmentValue("device", one) for one in "abc" if segment is not None)]
    return tally(definition, epochs(weights), rows, axis)


def seen(definition, *arguments, **options):
    return status(definition, counted(definition, *arguments, **options), run_state(definition))


def buys(variant):
    """10% in the control and 20% in the variant."""
    return np.where(np.arange(len(variant)) // 2 % 10 <= variant, 1.0, np.nan)


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95, 0.99])
@pytest.mark.parametrize("decimals", [1, 12])
def test_the_figure_is_the_exact_quantile_for_everyone_and_in_each_segment(level, decimals):
    rng = np.random.default_rng(1)
    definition = experiment(3, [P95 | {"quantile": level}], segments=["device"])
    variant, segment = rng.integers(3, size=3000), rng.integers(1, 3, size=3000)
    subject, value, _ = timings(rng, variant, 1.3)
    value = (value * segment[subject] ** 3).round(decimals)
    found = seen(definition, variant, Events(subject, value), np.arange(3000) // 500, segment=segment)
    groups = [(found.metrics[0], True)]
    groups += [(one.metrics[0], segment[subject] == at) for at, one in enumerate(found.segments, 1)]
    assert len(groups) == 3
    for result, chosen in groups:
        values = [value[chosen & (variant[subject] == at)] for at in range(3)]
        exact = [np.quantile(one, level, method="inverted_cdf") for one in values]
        assert [one.mean for one in result.variants] == exact
        assert [one.total for one in result.variants] == list(map(len, values))
        assert [one.difference for one in result.comparisons] == [one - exact[0] for one in exact[1:]]


def test_a_rewritten_variants_quantile_is_exactly_that_of_its_latest_trial():
    variant, row, definition = np.arange(2000) % 2, np.arange(2000) // 1000, experiment(2, [P95])
    subject, value, _ = timings(np.random.default_rng(1), variant, 5)
    value[(subject < 1000) & (subject % 2 == 1)] *= 20
    rows, trials = SubjectRows(row, variant, {}, events={"load": Events(subject, value)}), {"v1": [0, 1]}
    counts = tally(definition, epochs([[1, 1]] * 2), rows, trials=trials)
    found = status(definition, current_trials(definition, counts, trials)[0], run_state(definition))
    latest = value[(subject >= 1000) & (subject % 2 == 1)]
    assert found.metrics[0].variants[1].mean == np.quantile(latest, 0.95, method="inverted_cdf")


def test_a_mean_and_its_error_are_tea_tastings():
    variant = np.arange(4000) % 2
    events, definition = timings(np.random.default_rng(2), variant, 1.05), experiment(2, [MEAN])
    sums = {
        "sum": np.bincount(events.subject, events.value, 4000),
        "n": np.bincount(events.subject, None, 4000),
    }
    theirs = tea_tasting.RatioOfMeans("sum", "n").analyze(pd.DataFrame(sums | {"v": variant}), 0, 1, "v")
    evidence = Evidence(definition, counted(definition, variant, events), run_state(definition))
    ours = evidence.open(evidence.primary).contrast
    assert (ours.baseline[0], ours.variant[0]) == pytest.approx((theirs.control, theirs.treatment))
    assert (ours.difference / ours.standard_error)[0] == pytest.approx(theirs.statistic, rel=1e-3)


@pytest.mark.parametrize("factor", [1, 2.5])
def test_a_quantiles_error_is_that_of_a_bootstrap_over_subjects(factor):
    rng, variant, definition = np.random.default_rng(3), np.arange(20_000) % 2, experiment(2, [P95])
    events = timings(rng, variant, factor, views=5)
    evidence = Evidence(definition, counted(definition, variant, events), run_state(definition))
    rising, variance = events.only(events.value.argsort()), 0
    for at in (0, 1):
        subject, value, _ = rising.only(variant[rising.subject] == at)
        ranks = (rng.poisson(1, 20_000)[subject].cumsum() for _ in range(200))
        variance += np.var([value[rank.searchsorted(0.95 * rank[-1])] for rank in ranks])
    assert evidence.open(evidence.primary).contrast.standard_error[0] == pytest.approx(variance**0.5, rel=0.2)


@EITHER
@pytest.mark.parametrize(
    ("subjects", "factor", "reason"),
    [(4000, 1, "proven"), (4000, 3.8 / 1.5, "guardrail_harm"), (1200, 3.8 / 1.5, "guardrail_harm")],
)
def test_a_slower_page_blocks_ship(load, subjects, factor, reason):
    variant, definition = np.arange(subjects) % 2, experiment(2, [{"key": "buy"}, load | {"guardrail": True}])
    found = seen(definition, variant, timings(np.random.default_rng(4), variant, factor), buy=buys(variant))
    assert found.decision.reason == reason
    low, high = found.metrics[1].comparisons[0].sequential.lift_interval
    assert low < factor - 1 < high < 1.4 * factor - 1


@EITHER
@pytest.mark.parametrize(("factor", "met"), [(1, True), (1.2, False)])
def test_a_margin_is_met_only_where_that_much_harm_is_ruled_out(load, factor, met):
    variant = np.arange(6000) % 2
    definition = experiment(2, [{"key": "buy"}, load | {"guardrail": True, "margin": 0.2}])
    found = seen(definition, variant, timings(np.random.default_rng(5), variant, factor), buy=buys(variant))
    assert found.metrics[1].comparisons[0].guardrail.margin_met is met
    assert (found.decision.action == "ship") is met


@EITHER
@pytest.mark.parametrize(("silent", "reason"), [(1, "margin_open"), (0, "margin_undefined")])
def test_a_variant_without_timings_meets_no_margin(load, silent, reason):
    variant = np.arange(4000) % 2
    definition = experiment(2, [{"key": "buy"}, load | {"guardrail": True, "margin": 0.2}])
    events = timings(np.random.default_rng(6), variant)
    found = seen(definition, variant, events.only(variant[events.subject] != silent), buy=buys(variant))
    assert found.decision.reason == reason


def test_equal_rounded_values_meet_a_margin_once_there_are_enough():
    definition = experiment(2, [{"key": "buy"}, P95 | {"guardrail": True, "margin": 0.1}])
    for senders, met in ((40, False), (4000, True)):
        variant, events = np.arange(4000) % 2, Events(np.arange(senders), np.full(senders, 2.0))
        found = seen(definition, variant, events, buy=buys(variant))
        assert found.metrics[1].comparisons[0].guardrail.margin_met is met


@EITHER
@pytest.mark.parametrize("wild", [[1e12], [30.0] * 5000, [0.001] * 200_000], ids=["value", "slow", "quick"])
@pytest.mark.parametrize("subject", [0, 1])
def test_one_subject_neither_makes_harm_nor_hides_it(load, wild, subject):
    variant, definition = np.arange(4000) % 2, experiment(2, [{"key": "buy"}, load | {"guardrail": True}])
    for factor in (1, 2.5):
        events = plus(timings(np.random.default_rng(7), variant, factor), subject, wild)
        found = seen(definition, variant, events, buy=buys(variant))
        assert (found.decision.reason == "guardrail_harm") == (factor > 1)
        if load is MEAN or len(wild) > 1:
            assert [(one.metric, one.variant) for one in found.health.outliers] == [
                ("load", definition.variant_keys[subject])
            ]
    primary = experiment(2, [load])
    events = plus(timings(np.random.default_rng(7), variant), subject, wild)
    assert seen(primary, variant, events).decision.action not in ("ship", "leading")


@EITHER
@pytest.mark.parametrize("wild", [[1e12], [30.0] * 5000], ids=["value", "events"])
def test_one_wild_subject_is_shown_but_does_not_put_off_a_verdict(load, wild):
    variant = np.arange(4000) % 2
    events = plus(timings(np.random.default_rng(7), variant, 0.8), 1, wild)
    found, values = seen(experiment(2, [load]), variant, events), events.value[events.subject % 2 == 1]
    exact = values.mean() if load is MEAN else np.quantile(values, 0.95, method="inverted_cdf")
    assert found.metrics[0].variants[1].mean == pytest.approx(exact)
    low, high = found.metrics[0].comparisons[0].sequential.lift_interval
    assert -0.3 < low < -0.2 < high < -0.05
    assert found.decision.action == "ship"
    if load is MEAN or len(wild) > 1:
        assert "left out of the comparisons" in found.health.warnings[0]


def test_a_cap_applies_to_each_value_of_a_mean():
    events = Events(np.array([0, 0, 0, 1]), np.array([1.0, 2, 900, 4]))
    found = seen(experiment(2, [MEAN | {"cap": 6}]), np.array([0, 1]), events)
    assert [one.mean for one in found.metrics[0].variants] == [3, 4]


@EITHER
def test_drift_under_changing_weights_is_not_taken_for_an_effect(load):
    rng, row = np.random.default_rng(8), np.arange(40_000) // 20_000
    variant = (rng.random(40_000) < np.where(row, 0.9, 0.1)).astype(np.intp)
    subject, value, _ = timings(rng, variant)
    events = Events(subject, value * (1 + row[subject]))
    result = seen(experiment(2, [load]), variant, events, row, [[9, 1], [1, 9]]).metrics[0]
    assert result.variants[1].mean > 1.4 * result.variants[0].mean
    assert abs(result.comparisons[0].lift) < 0.05
    assert not result.comparisons[0].sequential.significant
    assert max(map(abs, result.comparisons[0].bayesian.lift_interval)) < 0.07


@EITHER
def test_the_history_and_the_replay_are_the_test_as_it_stood(load):
    variant, row, definition = np.arange(8000) % 2, np.arange(8000) // 2000, experiment(2, [load])
    events = timings(np.random.default_rng(9), variant, 0.8)
    counts = counted(definition, variant, events, row)
    evidence = Evidence(definition, counts, run_state(definition))
    past, now = (
        history(evidence, choose(definition, Focus())),
        status(definition, counts, run_state(definition)),
    )
    then = seen(definition, variant[:4000], events.only(events.subject < 4000)).metrics[0]
    assert now.decision.action == "ship"
    assert [one.mean[-1] for one in past.variants] == pytest.approx(
        [one.mean for one in now.metrics[0].variants]
    )
    assert [one.mean[1] for one in past.variants] == pytest.approx(
        [one.mean for one in then.variants], rel=0.005
    )
    assert past.comparison.lift_interval[1] == pytest.approx(
        then.comparisons[0].sequential.lift_interval, abs=0.01
    )
    assert evidence.looks(evidence.primary, evidence.all_rows, 1).contrast.lift[:, 0] == pytest.approx(
        past.comparison.lift
    )


@EITHER
@pytest.mark.parametrize("subjects", [0, 1, 2, 7, 300])
@pytest.mark.parametrize("views", [0, 2])
def test_little_or_no_data_gives_a_whole_status(load, subjects, views):
    variant, definition = np.arange(subjects) % 2, experiment(3, [load], segments=["device"])
    variant, weights = variant.astype(np.intp), [[1, 1, 0]]
    events = timings(np.random.default_rng(10), variant, views=views)
    counts = counted(definition, variant, events, weights=weights, segment=np.ones_like(variant))
    found = status(definition, counts, run_state(definition), compare_all=True)
    assert found.decision.action == "wait"
    assert (found.metrics[0].variants[0].mean is None) == (not (variant[events.subject] == 0).any())
    assert b"nan" not in msgspec.json.encode(charts(definition, counts, run_state(definition))).lower()


@pytest.mark.parametrize(
    ("metrics", "more", "cause"),
    [
        ([{"key": "m", "type": "quantile"}], {}, "needs its `quantile`"),
        ([P95 | {"quantile": 95}], {}, "<= 0.999"),
        ([MEAN | {"quantile": 0.5}], {}, "`quantile` applies only"),
        ([P95 | {"cap": 5}], {}, "`cap` applies only"),
        ([P95 | {"prior": {"mean": 1, "variance": 1}}], {}, "takes no `prior`"),
        ([P95], {"policy": {"type": "thompson"}}, "cannot drive a bandit"),
        (
            [MEAN, {"key": "r", "type": "ratio", "numerator": "load", "denominator": "load"}],
            {},
            "no ratio, mean",
        ),
    ],
)
def test_a_definition_that_cannot_work_names_its_cause(metrics, more, cause):
    with pytest.raises(msgspec.ValidationError, match=cause):
        experiment(2, metrics, **more)
