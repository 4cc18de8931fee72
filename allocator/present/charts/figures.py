"""Every chart of one metric and one pair of variants: what the posteriors say, and the course over time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from allocator.counts.counts import Counts
from allocator.metrics import credible
from allocator.model.experiment import Experiment
from allocator.model.history import Focus, choose
from allocator.model.run_state import RunState
from allocator.present import numbers
from allocator.present.charts.by_day import day_charts
from allocator.present.charts.drawing import (
    GAP,
    LIFT_AXIS,
    MUTED,
    SURFACE,
    Chart,
    Json,
    Plotter,
    area,
    chart,
    colour,
    trace,
    zero_line,
)
from allocator.present.view import interval_label
from allocator.results.evidence import Evidence
from allocator.results.json_numbers import plain
from allocator.stats.arrays import Floats, quietly

POINTS = 121
TAIL = 0.001  # of each distribution, on each side, is left out
DENSITY_AXIS = {"visible": False, "rangemode": "tozero", "fixedrange": True}
NO_LIFT = "A lift needs subjects in both variants, and a baseline that is clearly above zero."
TIME_AXIS = {"type": "date", "hoverformat": "%e %b %Y, %H:%M:%S", "nticks": 5}
TOO_EARLY = "This appears once subjects have been arriving for a while."
OTHERS = f"{MUTED}/0.25"


def charts(
    experiment: Experiment,
    counts: Counts,
    run_state: RunState,
    metric: str | None = None,
    baseline: str | None = None,
    variant: str | None = None,
) -> dict[str, Chart]:
    """In the order in which to show them."""
    plot = Plotter(
        Evidence(experiment, counts, run_state), choose(experiment, Focus(metric, baseline, variant))
    )
    lift = lift_of(plot)
    return {
        "posteriors": posteriors(plot),
        "sequence": sequence(plot),
        "lift_density": lift_density(plot, lift),
        "lift_cumulative": lift_cumulative(plot, lift),
        "means": means(plot),
        "weights": weights(plot),
        **day_charts(plot),
    }


# What the posteriors say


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
    cohort = replace(plot.evidence.open(metric), baseline=np.array([baseline]), variant=np.array([variant]))
    if not (shared := next(cohort.concurrent(), None)):
        return None
    pairs = shared.pairs
    side = plot.evidence.experiment.analysis.alpha / 2
    tail = min(TAIL, side / 2)
    marks = pairs.lift_ppf(np.array([tail, side, 0.5, 1 - side, 1 - tail])[:, None]).ravel()
    first, low, median, high, last = marks.tolist()
    if not (np.isfinite(marks).all() and first < last):
        return None
    # A ratio has a long right tail, which even steps would spend all their points on.
    x = np.geomspace(1 + first, 1 + last, POINTS) - 1 if first > -1 else np.linspace(first, last, POINTS)
    better = float(pairs.probability_better(metric.sign)[0])
    ends = credible.of_lifts(metric, shared.strata, pairs, 2 * side).ravel()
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


# Over time


def _times(seconds: list[float]) -> list[float]:
    """Plotly shows milliseconds in the reader's time zone."""
    return [1000 * time for time in seconds]


def _settled(late: Sequence[float], every: Sequence[float]) -> Json:
    """Bounds for an axis, without which the wild first points would flatten all the rest."""
    span = max(late) - min(late)
    low = max(min(late) - span / 2, min(every) - span / 20)
    high = min(max(late) + span / 2, max(every) + span / 20)
    return {"autorangeoptions": {"minallowed": low, "maxallowed": high}} if span else {}


def sequence(plot: Plotter) -> Chart:
    past, variant = plot.history.comparison, plot.chosen.variant
    relative = any(past.lift_interval[-1:])
    title = f"{'Lift' if relative or not past.lift else 'Difference'} over time"
    estimates = past.lift if relative else past.difference
    ends = past.lift_interval if relative else past.difference_interval
    known = [(t, y, *end) for t, y, end in zip(plot.history.time, estimates, ends, strict=True) if end]
    if len(known) < 2:
        return chart("sequence", title, TOO_EARLY)
    seconds, y, lows, highs = map(list, zip(*known, strict=True))
    x, axis = _times(seconds), LIFT_AXIS if relative else plot.metric_axis
    shown = axis["hoverformat"]
    hover = f"%{{y}} (%{{customdata[0]:{shown}}} to %{{customdata[1]:{shown}}})<extra></extra>"
    data = [
        area(x + x[::-1], lows + highs[::-1], colour(variant, 0.18), "toself"),
        plot.curve(variant, x, y, customdata=list(zip(lows, highs, strict=True)), hovertemplate=hover),
    ]
    late = len(x) // 2
    axis = axis | _settled([0, *lows[late:], *highs[late:]], [0, *lows, *highs])
    figure = plot.figure(data, TIME_AXIS, axis, shapes=[zero_line("y")], hovermode="x unified")
    interval = interval_label(plot.evidence.experiment.analysis, plot.chosen.metric.guardrail)
    caption = f"{plot.pair}, with its {interval}."
    return chart("sequence", title, caption, figure=figure)


def means(plot: Plotter) -> Chart:
    past, title = plot.history, f"The {plot.measure} over time"
    series = {at: past.variants[at].mean for at in plot.likeliest}
    late = [mean for one in series.values() for mean in one[len(one) // 2 :] if mean is not None]
    if len(past.time) < 2 or not late:
        return chart("means", title, TOO_EARLY)
    data = [plot.curve(at, _times(past.time), one) for at, one in series.items()]
    every = [mean for one in series.values() for mean in one if mean is not None]
    figure = plot.figure(data, TIME_AXIS, plot.metric_axis | _settled(late, every), hovermode="x unified")
    return chart("means", title, plot.selection, legend=plot.legend(plot.likeliest), figure=figure)


def weights(plot: Plotter) -> Chart:
    past, title = plot.history, "Traffic over time"
    if not past.time or not past.time[-1] > past.opened[0]:
        return chart("weights", title, TOO_EARLY)
    drawn = plot.busiest
    # Each weight holds from its opening to the next, and the last one to the latest enrolment.
    x = _times([*past.opened, past.time[-1]])
    shares = np.array([variant.weight + variant.weight[-1:] for variant in past.variants])

    def band(y: list[float], fill: str, stripe: int = 0) -> Json:
        edge = {"width": 0, "shape": "hv", "color": fill}
        gaps = {"shape": "|", "size": stripe + GAP, "solidity": GAP / (stripe + GAP)}
        striped = {"fillpattern": gaps | {"bgcolor": fill, "fgcolor": SURFACE}} if stripe else {}
        return {"x": x, "y": y, "stackgroup": "all", "fillcolor": fill, "line": edge, **striped}

    data = [plot.curve(at, **band(shares[at].tolist(), colour(at, 0.8), plot.dash(at))) for at in drawn]
    legend = plot.legend(drawn)
    if len(rest := np.delete(shares, drawn, axis=0)):
        legend.append((f"{len(rest)} more", OTHERS))
        data.append(trace(name=legend[-1][0], **band(rest.sum(axis=0).tolist(), OTHERS)))
    axis = {"tickformat": ".0%", "hoverformat": ".1%", "range": [0, 1], "dtick": 0.25}
    figure = plot.figure(data, TIME_AXIS, axis, hovermode="x unified")
    by = plot.evidence.experiment.policy.by
    return chart("weights", title, f"On average over {by}." if by else "", legend=legend, figure=figure)
