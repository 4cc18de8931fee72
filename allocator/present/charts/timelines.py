"""Charts over time."""

from collections.abc import Sequence

import numpy as np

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

TIME_AXIS = {"type": "date", "hoverformat": "%e %b %Y, %H:%M:%S", "nticks": 5}
TOO_EARLY = "This appears once subjects have been arriving for a while."
OTHERS = f"{MUTED}/0.25"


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
