"""The part of the report where the reader picks a metric and a pair of variants."""

from collections.abc import Iterator
from functools import cache
from heapq import nsmallest
from itertools import combinations

import numpy as np
from msgspec import Raw, json

from allocator.model.history import Chosen
from allocator.model.status import Comparison, Status
from allocator.present.charts.figures import charts
from allocator.present.report.markup import Html, h
from allocator.present.report.readings import readings
from allocator.present.report.summary import from_server
from allocator.present.report.tables import likeliest
from allocator.results.comparisons import comparisons
from allocator.results.evidence import Evidence

MOST_VIEWS = 120
BELIEFS = ("lift_density", "lift_cumulative", "posteriors")
TIMELINES = ("sequence", "means", "weights")

PairView = tuple[int, int, int]  # metric, baseline, variant


def _views(status: Status, first: PairView) -> list[PairView]:
    """All, if they fit. Else those against the control, the likeliest best and the primary metric first."""
    rank = {at: place for place, at in enumerate([0, *likeliest(status.metrics[0])])}
    metrics = len(status.metrics)

    def priority(view: PairView) -> tuple[bool, int]:
        metric, baseline, variant = view
        return baseline > 0, (max(rank[baseline], rank[variant]) - 1) * (metrics if metric else 1)

    every = ((metric, *pair) for metric in range(metrics) for pair in combinations(range(len(rank)), 2))
    return sorted({first, *nsmallest(MOST_VIEWS, every, priority)})


def _effects(evidence: Evidence, status: Status, views: list[PairView]) -> Iterator[Comparison]:
    keys = evidence.experiment.variant_keys

    @cache
    def family(metric: int, with_control: bool, reverse: bool) -> list[Comparison]:
        """A pair without the control is corrected as one of all pairs, as under `compare=all`."""
        low, high = np.triu_indices(len(keys), 1)
        if with_control:
            low, high = low[low == 0], high[low == 0]
        pairs = (high, low) if reverse else (low, high)
        among = Evidence(evidence.experiment, evidence.counts, evidence.run_state, pairs)
        return comparisons(among, evidence.experiment.metrics[metric])

    def find(among: list[Comparison], baseline: int, variant: int) -> Iterator[Comparison]:
        return (one for one in among if (one.baseline, one.variant) == (keys[baseline], keys[variant]))

    for metric, baseline, variant in views:
        yield next(find(status.metrics[metric].comparisons, baseline, variant), None) or next(
            find(family(metric, 0 in (baseline, variant), baseline > variant), baseline, variant)
        )


def explorer(evidence: Evidence, status: Status, chosen: Chosen, level: str) -> tuple[Html, list[Raw]]:
    """The section, and the charts that it refers to by number. Views share those that are alike."""
    experiment, keys = evidence.experiment, evidence.experiment.variant_keys
    first = (experiment.metrics.index(chosen.metric), chosen.baseline, chosen.variant)
    views, numbers, panels = _views(status, first), dict[bytes, int](), []
    for view, effect in zip(views, _effects(evidence, status, views), strict=True):
        metric = status.metrics[view[0]]
        drawn = charts(
            experiment, evidence.counts, evidence.run_state, metric.key, keys[view[1]], keys[view[2]]
        )
        own = []
        for chart in (drawn[name] for name in BELIEFS + TIMELINES * from_server(evidence)):
            if chart.figure:
                del chart.figure["layout"]["uirevision"]
                own.append(numbers.setdefault(json.encode(chart), len(numbers)))
        panels.append(
            h(
                ".readings",
                readings(status, metric, effect, level),
                data_metric=str(view[0]),
                data_pair=f"{view[1]} {view[2]}",
                data_label=f"{effect.variant} against {effect.baseline}",
                data_charts=str(own),
                hidden=None if view == first else "",
            )
        )

    metrics = [
        h("option", metric.key, value=str(at), selected="" if at == first[0] else None)
        for at, metric in enumerate(status.metrics)
    ]
    pair = h("option", f"{keys[first[2]]} against {keys[first[1]]}")
    pickers = h(
        ".pickers",
        h("label.picker", "Metric", h("select", metrics, id="metric")),
        h("label.picker", "Variants", h("select", pair, id="pair")),
    )
    possible = len(metrics) * len(keys) * (len(keys) - 1) // 2
    left_out = len(views) < possible and h(
        "p.muted",
        f"This file holds {len(views)} of the {possible:,} comparisons. For another, make the report "
        "again and name its metric, baseline and variant.",
    )
    head = h("header.page-head", h("h2", "A closer look"), pickers)
    plots = h(".charts", h("noscript", h("p.muted", "Open this file in a browser to see its charts.")))
    return h("section.pair", head, left_out, panels, plots, id="explorer"), list(map(Raw, numbers))
