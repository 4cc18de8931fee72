"""What the posteriors say: of each variant's mean, and of one pair's lift."""

from typing import NamedTuple

import numpy as np

from allocator.metrics import credible
from allocator.present import numbers
from allocator.present.charts.drawing import LIFT_AXIS, Chart, Plotter, area, chart, colour, trace, zero_line
from allocator.results.json_numbers import plain
from allocator.stats.arrays import Floats, quietly
from allocator.stats.pairs import Pairs

POINTS = 121
TAIL = 0.001  # of each distribution, on each side, is left out
DENSITY_AXIS = {"visible": False, "rangemode": "tozero", "fixedrange": True}
NO_LIFT = "A lift needs subjects in both variants, and a baseline that is clearly above zero."


@quietly
def posteriors(plot: Plotter) -> Chart:
    title = f"Likely {plot.measure}"
    drawn = [at for at in plot.likeliest if plot.has_posterior(at)]
    if not drawn:
        return chart("posterior", title, "This appears once there are data.")
    posterior = plot.evidence.open(plot.chosen.metric).posterior[np.array(drawn)]
    low, high = posterior.ppf(np.array([[TAIL / 5], [1 - TAIL / 5]]))
    x = np.linspace(low, high, POINTS)
    y = posterior.pdf(x)
    hover = "%{fullData.name}: %{x}<extra></extra>"
    data = [
        plot.curve(at, plain(xs), plain(ys), fill="tozeroy", fillcolor=colour(at, 0.13), hovertemplate=hover)
        for at, xs, ys in zip(drawn, x.T, y.T, strict=True)
    ]
    figure = plot.figure(data, plot.metric_axis, DENSITY_AXIS)
    return chart("posterior", title, plot.selection, legend=plot.legend(drawn), figure=figure)


class Lift(NamedTuple):
    x: Floats
    below: Floats  # the chance of a lift of at most x
    low: float
    median: float
    high: float
    better: float
    interval: tuple[float, float]  # `low` to `high`, widened for skew as in the status


@quietly
def lift_of(plot: Plotter) -> Lift | None:
    metric, baseline, variant = plot.chosen
    if not (plot.has_posterior(baseline) and plot.has_posterior(variant)):
        return None
    pairs = Pairs(plot.evidence.open(metric).posterior, np.array([baseline]), np.array([variant]))
    side = plot.evidence.experiment.analysis.alpha / 2
    tail = min(TAIL, side / 2)
    marks = pairs.lift_ppf(np.array([tail, side, 0.5, 1 - side, 1 - tail])[:, None]).ravel()
    first, low, median, high, last = marks.tolist()
    if not (np.isfinite(marks).all() and first < last):
        return None
    # A ratio has a long right tail, which even steps would spend all their points on.
    x = np.geomspace(1 + first, 1 + last, POINTS) - 1 if first > -1 else np.linspace(first, last, POINTS)
    better = float(pairs.probability_better(metric.sign)[0])
    ends = credible.of_lifts(metric, plot.evidence.open(metric).strata, pairs, 2 * side).ravel()
    if not np.isfinite(ends).all():
        return None
    return Lift(x, pairs.lift_cdf(x[:, None]).ravel(), low, median, high, better, (ends[0], ends[1]))


def _between(x: Floats, y: Floats, low: float, high: float) -> tuple[list[float | None], list[float | None]]:
    part = np.unique(x.clip(low, high)) if low < x[-1] and high > x[0] else x[:0]
    return plain(part), plain(np.interp(part, x, y))


@quietly
def lift_density(plot: Plotter, lift: Lift | None) -> Chart:
    title = "Likely lift"
    if lift is None:
        return chart("lift_density", title, NO_LIFT)
    metric, baseline, variant = plot.chosen
    density = np.gradient(lift.below, lift.x).clip(min=0)
    good = (0, np.inf) if metric.sign > 0 else (-np.inf, 0)
    data = [
        area(*_between(lift.x, density, *good), colour(variant, 0.3)),
        plot.curve(variant, plain(lift.x), plain(density), hovertemplate="Lift %{x}<extra></extra>"),
    ]
    chance = numbers.probability(lift.better)
    word = "higher" if metric.goal == "none" else f"better ({'higher' if metric.sign > 0 else 'lower'})"
    caption = f"{chance} chance that {plot.keys[variant]} is {word} than {plot.keys[baseline]}."
    figure = plot.figure(data, LIFT_AXIS, DENSITY_AXIS, shapes=[zero_line("x")])
    return chart("lift_density", title, caption, figure=figure)


def lift_cumulative(plot: Plotter, lift: Lift | None) -> Chart:
    title = "Lift, cumulative"
    if lift is None:
        return chart("lift_cumulative", title, NO_LIFT)
    variant, alpha = plot.chosen.variant, plot.evidence.experiment.analysis.alpha
    hover = "%{y:.1%} chance of at most %{x}<extra></extra>"
    data = [
        area(*_between(lift.x, lift.below, lift.low, lift.high), colour(variant, 0.13)),
        plot.curve(variant, plain(lift.x), plain(lift.below), hovertemplate=hover),
        trace(
            [lift.low, lift.median, lift.high],
            [alpha / 2, 0.5, 1 - alpha / 2],
            mode="markers",
            marker={"color": colour(variant), "size": [7, 10, 7]},
            hovertemplate=hover,
        ),
    ]
    likely = f"a {numbers.setting(1 - alpha)} chance of {numbers.lifts(lift.interval)}"
    caption = f"{plot.pair}: median {numbers.lift(lift.median)}, and {likely}."
    if not np.allclose(lift.interval, (lift.low, lift.high)):
        caption += " That is wider than the curve, because a few large values hold much of the total."
    chances = {"tickformat": ".0%", "range": [0, 1.03], "dtick": 0.25}
    figure = plot.figure(data, LIFT_AXIS, chances, shapes=[zero_line("x")])
    return chart("lift_cumulative", title, caption, figure=figure)
