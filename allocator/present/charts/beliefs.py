"""What the posteriors say: of each variant's mean, and of one pair's lift."""

from typing import NamedTuple

import numpy as np

from allocator.metrics import credible
from allocator.present.charts.drawing import LIFT_AXIS, Chart, View, area, chart, colour, trace, zero_line
from allocator.results.json_numbers import plain
from allocator.stats.arrays import Floats, quietly
from allocator.stats.pairs import Pairs

POINTS = 121
TAIL = 0.001  # of each distribution, on each side, is left out
DENSITY_AXIS = {"visible": False, "rangemode": "tozero", "fixedrange": True}
NO_LIFT = "A lift needs subjects in both variants, and a baseline that is clearly above zero."


@quietly
def posteriors(view: View) -> Chart:
    title = f"Likely {view.measure}"
    drawn = [at for at in view.likeliest if view.has_posterior(at)]
    if not drawn:
        return chart("posterior", title, "This appears once there are data.")
    posterior = view.evidence.open(view.chosen.metric).posterior[np.array(drawn)]
    low, high = posterior.ppf(np.array([[TAIL / 5], [1 - TAIL / 5]]))
    x = np.linspace(low, high, POINTS)
    y = posterior.pdf(x)
    hover = "%{fullData.name}: %{x}<extra></extra>"
    data = [
        view.curve(at, plain(xs), plain(ys), fill="tozeroy", fillcolor=colour(at, 0.13), hovertemplate=hover)
        for at, xs, ys in zip(drawn, x.T, y.T, strict=True)
    ]
    figure = view.figure(data, view.metric_axis, DENSITY_AXIS)
    return chart("posterior", title, view.selection, legend=view.legend(drawn), figure=figure)


class Lift(NamedTuple):
    x: Floats
    below: Floats  # the chance of a lift of at most x
    low: float
    median: float
    high: float
    better: float
    interval: tuple[float, float]  # `low` to `high`, widened for skew as in the status


@quietly
def lift_of(view: View) -> Lift | None:
    metric, baseline, variant = view.chosen
    if not (view.has_posterior(baseline) and view.has_posterior(variant)):
        return None
    pairs = Pairs(view.evidence.open(metric).posterior, np.array([baseline]), np.array([variant]))
    side = view.evidence.experiment.analysis.alpha / 2
    tail = min(TAIL, side / 2)
    marks = pairs.lift_ppf(np.array([tail, side, 0.5, 1 - side, 1 - tail])[:, None]).ravel()
    first, low, median, high, last = marks.tolist()
    if not (np.isfinite(marks).all() and first < last):
        return None
    # A ratio has a long right tail, which even steps would spend all their points on.
    x = np.geomspace(1 + first, 1 + last, POINTS) - 1 if first > -1 else np.linspace(first, last, POINTS)
    better = float(pairs.probability_better(metric.sign)[0])
    ends = credible.of_lifts(metric, view.evidence.open(metric).strata, pairs, 2 * side).ravel()
    if not np.isfinite(ends).all():
        return None
    return Lift(x, pairs.lift_cdf(x[:, None]).ravel(), low, median, high, better, (ends[0], ends[1]))


def _between(x: Floats, y: Floats, low: float, high: float) -> tuple[list[float | None], list[float | None]]:
    part = np.unique(x.clip(low, high)) if low < x[-1] and high > x[0] else x[:0]
    return plain(part), plain(np.interp(part, x, y))


@quietly
def lift_density(view: View, lift: Lift | None) -> Chart:
    title = "Likely lift"
    if lift is None:
        return chart("lift_density", title, NO_LIFT)
    metric, baseline, variant = view.chosen
    density = np.gradient(lift.below, lift.x).clip(min=0)
    good = (0, np.inf) if metric.sign > 0 else (-np.inf, 0)
    data = [
        area(*_between(lift.x, density, *good), colour(variant, 0.3)),
        view.curve(variant, plain(lift.x), plain(density), hovertemplate="Lift %{x}<extra></extra>"),
    ]
    chance = "Over 99.9%" if lift.better > 0.999 else "Under 0.1%" if lift.better < 0.001 else None
    word = "higher" if metric.goal == "none" else f"better ({'higher' if metric.sign > 0 else 'lower'})"
    caption = (
        f"{chance or format(lift.better, '.1%')} chance that {view.keys[variant]} is {word} "
        f"than {view.keys[baseline]}."
    )
    figure = view.figure(data, LIFT_AXIS, DENSITY_AXIS, shapes=[zero_line("x")])
    return chart("lift_density", title, caption, figure=figure)


def lift_cumulative(view: View, lift: Lift | None) -> Chart:
    title = "Lift, cumulative"
    if lift is None:
        return chart("lift_cumulative", title, NO_LIFT)
    variant, alpha = view.chosen.variant, view.evidence.experiment.analysis.alpha
    hover = "%{y:.1%} chance of at most %{x}<extra></extra>"
    data = [
        area(*_between(lift.x, lift.below, lift.low, lift.high), colour(variant, 0.13)),
        view.curve(variant, plain(lift.x), plain(lift.below), hovertemplate=hover),
        trace(
            [lift.low, lift.median, lift.high],
            [alpha / 2, 0.5, 1 - alpha / 2],
            mode="markers",
            marker={"color": colour(variant), "size": [7, 10, 7]},
            hovertemplate=hover,
        ),
    ]
    low, high, median = (f"{one:+,.1%}".replace("-", "−") for one in (*lift.interval, lift.median))
    caption = f"{view.pair}: median {median}, and a {100 * (1 - alpha):g}% chance of {low} to {high}."
    if not np.allclose(lift.interval, (lift.low, lift.high)):
        caption += " That is wider than the curve, because a few large values hold much of the total."
    chances = {"tickformat": ".0%", "range": [0, 1.03], "dtick": 0.25}
    figure = view.figure(data, LIFT_AXIS, chances, shapes=[zero_line("x")])
    return chart("lift_cumulative", title, caption, figure=figure)
