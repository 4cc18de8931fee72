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
from allocator.present.view import from_server, likeliest_rivals
from allocator.results.comparisons import comparisons
from allocator.results.evidence import Evidence

MOST_VIEWS = 120
BELIEFS = ("lift_density", "lift_cumulative", "posteriors")
TIMELINES = ("sequence", "means", "weights")

Choice = tuple[int, int, int]  # metric, baseline, variant


def _choices(status: Status, first: Choice) -> list[Choice]:
    """All, if they fit. Else those against the control, the likeliest best and the primary metric first."""
    rank = {at: place for place, at in enumerate([0, *likeliest_rivals(status.metrics[0])])}
    metrics = len(status.metrics)

    def priority(choice: Choice) -> tuple[bool, int]:
        metric, baseline, variant = choice
        return baseline > 0, (max(rank[baseline], rank[variant]) - 1) * (metrics if metric else 1)

    every = ((metric, *pair) for metric in range(metrics) for pair in combinations(range(len(rank)), 2))
    return sorted({first, *nsmallest(MOST_VIEWS, every, priority)})


def _effects(evidence: Evidence, status: Status, choices: list[Choice]) -> Iterator[Comparison]:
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

    for metric, baseline, variant in choices:
        yield next(find(status.metrics[metric].comparisons, baseline, variant), None) or next(
            find(family(metric, 0 in (baseline, variant), baseline > variant), baseline, variant)
        )


def explorer(evidence: Evidence, status: Status, chosen: Chosen, level: str) -> tuple[Html, list[Raw]]:
    """The section, and the charts that it refers to by number. Choices share those that are alike."""
    experiment, keys = evidence.experiment, evidence.experiment.variant_keys
    first = (experiment.metrics.index(chosen.metric), chosen.baseline, chosen.variant)
    choices, panels = _choices(status, first), []
    chart_numbers: dict[bytes, int] = {}
    for choice, effect in zip(choices, _effects(evidence, status, choices), strict=True):
        metric = status.metrics[choice[0]]
        drawn = charts(
            experiment, evidence.counts, evidence.run_state, metric.key, keys[choice[1]], keys[choice[2]]
        )
        own = []
        for chart in (drawn[name] for name in BELIEFS + TIMELINES * from_server(status, experiment)):
            if chart.figure:
                del chart.figure["layout"]["uirevision"]
                own.append(chart_numbers.setdefault(json.encode(chart), len(chart_numbers)))
        panels.append(
            h(
                ".readings",
                readings(status, metric, effect, level),
                data_metric=str(choice[0]),
                data_pair=f"{choice[1]} {choice[2]}",
                data_label=f"{effect.variant} against {effect.baseline}",
                data_charts=str(own),
                hidden=None if choice == first else "",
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
    left_out = len(choices) < possible and h(
        "p.muted",
        f"This file holds {len(choices)} of the {possible:,} comparisons. For another, make the report "
        "again and name its metric, baseline and variant.",
    )
    head = h("header.page-head", h("h2", "A closer look"), pickers)
    plots = h(".charts", h("noscript", h("p.muted", "Open this file in a browser to see its charts.")))
    return h("section.pair", head, left_out, panels, plots, id="explorer"), list(map(Raw, chart_numbers))
