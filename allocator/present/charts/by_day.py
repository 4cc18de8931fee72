"""The charts of the effect by day of enrolment, and by days since enrolment."""

from typing import Any

from allocator.model.days import Day
from allocator.present import numbers
from allocator.present.charts.drawing import (
    LIFT_AXIS,
    Chart,
    Plotter,
    area,
    chart,
    colour,
    trace,
    zero_line,
)
from allocator.results.days import days


def day_charts(plot: Plotter) -> dict[str, Chart]:
    """None where the counts have no days."""
    if plot.chosen.metric.key not in plot.evidence.counts.days:
        return {}
    found = days(plot.evidence, plot.chosen)
    return {
        "by_enrolment": _chart(plot, "by_enrolment", "by day of enrolment", found.by_enrolment),
        "since_enrolment": _chart(plot, "since_enrolment", "by days since enrolment", found.since_enrolment),
    }


def _chart(plot: Plotter, term: str, by: str, every: list[Day]) -> Chart:
    relative = sum(one.lift is not None for one in every) >= len(every) / 2
    title, variant = f"{'Lift' if relative else 'Difference'} {by}", plot.chosen.variant
    shown = [
        one for one in every if (one.smoothed.lift_interval if relative else one.smoothed.difference_interval)
    ]
    if len(shown) < 2:
        return chart(term, title, "This appears once there are two days to compare.")
    x: list[Any] = [one.date or one.day for one in shown]
    own = [one.lift if relative else one.difference for one in shown]
    level = [one.smoothed.lift if relative else one.smoothed.difference for one in shown]
    ends = [one.smoothed.lift_interval if relative else one.smoothed.difference_interval for one in shown]
    lows, highs = map(list, zip(*filter(None, ends), strict=True))
    marker = {
        "color": colour(variant),
        "symbol": ["circle" if one.closed else "circle-open" for one in shown],
        "size": 7,
    }
    data = [
        area(x + x[::-1], lows + highs[::-1], colour(variant, 0.18), "toself"),
        plot.curve(variant, x, level, hovertemplate="Smoothed %{y}<extra></extra>"),
        trace(x, own, mode="markers", marker=marker, hovertemplate="That day %{y}<extra></extra>"),
    ]
    step = -(-(shown[-1].day - shown[0].day) // 5)  # whole days, or a short span would get ticks by the hour
    dates = {"type": "date", "tickformat": "%e %b", "hoverformat": "%e %b %Y", "dtick": step * 86_400_000}
    across = dates if shown[0].date else {"dtick": step, "tickprefix": "Day "}
    axis = LIFT_AXIS if relative else plot.metric_axis
    figure = plot.figure(data, across, axis, shapes=[zero_line("y")], hovermode="x unified")
    level_of_band = numbers.setting(1 - plot.evidence.experiment.analysis.alpha)
    caption = f"{plot.pair}: each day alone, and smoothed with a {level_of_band} band."
    if not all(one.closed for one in shown):
        caption += " The subjects of a hollow point may still act."
    return chart(term, title, caption, figure=figure)
