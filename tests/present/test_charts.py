import json

import msgspec
import numpy as np
import pytest
from scipy import stats

from allocator.model.history import Focus, choose
from allocator.present.charts.figures import charts
from allocator.present.status import status
from allocator.results.comparisons import comparison
from tests.support.builders import experiment, rates, rows, run_state

COUNTS = rates([[1000, 1000], [1000, 1000]], m=[[100, 110], [100, 115]])


def drawn(definition, counts, *focus):
    found = charts(definition, counts, run_state(definition), *focus)
    json.dumps(msgspec.to_builtins(found), allow_nan=False)
    return found


def integral(trace):
    return np.trapezoid(trace["y"], trace["x"])


def test_posteriors_are_scipys_betas():
    curves = drawn(experiment(), COUNTS)["posteriors"].figure["data"]
    for curve, converted in zip(curves, (200, 225), strict=True):
        assert curve["y"] == pytest.approx(stats.beta(1 + converted, 2001 - converted).pdf(curve["x"]))
        assert integral(curve) == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("goal", ["increase", "decrease"])
def test_the_lift_charts_agree_with_the_status(goal):
    definition = experiment(metrics=[{"key": "m", "goal": goal}])
    [pair] = status(definition, COUNTS, run_state(definition)).metrics[0].comparisons
    found = drawn(definition, COUNTS)
    shaded, _ = found["lift_density"].figure["data"]
    assert integral(shaded) == pytest.approx(pair.bayesian.probability_better, abs=0.003)
    assert f"{pair.bayesian.probability_better:.1%}" in found["lift_density"].caption
    low, _, high = found["lift_cumulative"].figure["data"][-1]["x"]
    assert (low, high) == pytest.approx(pair.bayesian.lift_interval, abs=1e-4)
    band = found["sequence"].figure["data"][-1]["customdata"]
    assert band[-1] == pytest.approx(pair.sequential.lift_interval)


def test_without_data_each_chart_says_why_it_is_empty():
    for chart in drawn(experiment(), rates([0, 0], m=[0, 0])).values():
        assert chart.figure is None
        assert chart.caption


@pytest.mark.parametrize(
    "model", [{"type": "count"}, {"type": "value"}, {"type": "value", "model": "lognormal"}]
)
@pytest.mark.parametrize("values", [[np.nan] * 4, [5, 5, 5, 5], [1, np.nan, np.nan, np.nan], [1e12, 1, 2, 3]])
def test_scant_or_extreme_data_give_finite_figures(model, values):
    definition = experiment(metrics=[{"key": "m", **model}])
    assert drawn(definition, rows(definition, [0, 0, 1, 1], m=values))["weights"].figure


def test_a_hundred_variants_draw_the_chosen_pair_and_the_best():
    converted = np.full((2, 100), 10)
    converted[:, 77] = 40
    found = drawn(experiment(100), rates(np.full((2, 100), 200), m=converted), "m", "v50", "v99")
    names = [name for name, _ in found["posteriors"].legend]
    assert len(names) == 8
    assert {"v50", "v77", "v99"} <= set(names)
    bands = [band["y"] for band in found["weights"].figure["data"]]
    assert np.sum(bands, axis=0) == pytest.approx(1)


def test_variants_of_one_colour_differ_in_their_lines_and_in_the_legend():
    converted = np.full((2, 100), 10)
    converted[:, 1::8] = 40
    found = drawn(experiment(100), rates(np.full((2, 100), 200) + (np.arange(100) == 17), m=converted))
    for name in ("posteriors", "means", "weights"):
        traces, legend = found[name].figure["data"], found[name].legend
        assert len({str([one["line"], one.get("fillpattern")]) for one in traces}) == len(traces)
        assert len({paint for _, paint in legend}) == len(legend)
    paints = dict(found["means"].legend)
    assert all(paints.get(name, paint) == paint for name, paint in found["weights"].legend)
    assert found["means"].legend[2][1] == "--variant-1/1/7"
    assert found["means"].figure["data"][2]["line"]["dash"] == "7px,3px"


@pytest.mark.parametrize("metric", ["m", "g"])
def test_one_pair_is_tested_as_among_all_pairs(metric):
    definition = experiment(4, metrics=[{"key": "m"}, {"key": "g", "guardrail": True, "goal": "decrease"}])
    counts = rates([[9000] * 4], m=[[900, 1050, 1200, 1350]], g=[[90, 130, 170, 210]])
    now = run_state(definition)
    results = {one.key: one for one in status(definition, counts, now, compare_all=True).metrics}
    for wanted in results[metric].comparisons:
        chosen = choose(definition, Focus(metric, wanted.baseline, wanted.variant))
        found = comparison(definition, counts, now, chosen)
        assert (found.sequential.p_value, *found.matured.lift_interval, found.bayesian.gain_per_1000) == (
            pytest.approx(
                (wanted.sequential.p_value, *wanted.matured.lift_interval, wanted.bayesian.gain_per_1000)
            )
        )


def test_names_are_escaped_in_figures_and_plain_outside_them():
    name = "<b>%{x}</b> & $5"
    found = drawn(experiment([{"key": "control"}, {"key": name}]), COUNTS)
    assert found["posteriors"].legend[1][0] == name
    assert found["posteriors"].figure["data"][1]["name"] == "&lt;b&gt;&#37;{x}&lt;/b&gt; &amp; &#36;5"
    assert "<b>" not in json.dumps([chart.figure for chart in found.values()])


def test_the_cumulative_chart_quotes_the_interval_of_the_status_on_skewed_values():
    rng, definition = np.random.default_rng(0), experiment(metrics=[{"key": "m", "type": "value"}])
    spent = np.where(rng.random(4000) < 0.3, rng.lognormal(3, 1.5, 4000), np.nan)
    counts = rows(definition, np.arange(4000) % 2, m=spent)
    _, high = (
        status(definition, counts, run_state(definition)).metrics[0].comparisons[0].bayesian.lift_interval
    )
    caption = charts(definition, counts, run_state(definition))["lift_cumulative"].caption
    assert f"to {high:+,.1%}. That is wider than the curve" in caption
