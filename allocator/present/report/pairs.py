"""The part of the report where the reader picks a metric and a pair of variants."""

from collections.abc import Iterator
from functools import cache
from heapq import nsmallest
from itertools import combinations

import numpy as np
from msgspec import Raw, json
from msgspec.structs import asdict

from allocator.model.fixed_horizon import Findings, Lead, TestedComparison, TestOutcome
from allocator.model.history import Chosen
from allocator.model.status import Comparison, MetricResult, Status
from allocator.present import labels, numbers, view
from allocator.present.charts.figures import charts
from allocator.present.report.markup import Html, badge, facts, h, term
from allocator.results.comparisons import comparisons
from allocator.results.evidence import Evidence

MOST_VIEWS = 120
BELIEFS = ("lift_density", "lift_cumulative", "posteriors")
TIMELINES = ("sequence", "means", "weights")
BY_DAY = ("by_enrolment", "since_enrolment")

PairChoice = tuple[int, int, int]  # metric, baseline, variant


def _choices(status: Status, first: PairChoice) -> list[PairChoice]:
    """All, if they fit. Else those against the control, the likeliest best and the primary metric first."""
    rank = {at: place for place, at in enumerate([0, *view.likeliest_rivals(status.metrics[0])])}
    metrics = len(status.metrics)

    def priority(choice: PairChoice) -> tuple[bool, int]:
        metric, baseline, variant = choice
        return baseline > 0, (max(rank[baseline], rank[variant]) - 1) * (metrics if metric else 1)

    every = ((metric, *pair) for metric in range(metrics) for pair in combinations(range(len(rank)), 2))
    return sorted({first, *nsmallest(MOST_VIEWS, every, priority)})


def _effects(evidence: Evidence, status: Status, choices: list[PairChoice]) -> Iterator[Comparison]:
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
    """The section, and the charts that it refers to by number. Panels share those that are alike."""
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
        names = BELIEFS + TIMELINES * view.from_server(status, experiment) + BY_DAY
        for chart in (drawn[name] for name in names if name in drawn):
            if chart.figure:
                del chart.figure["layout"]["uirevision"]
                own.append(chart_numbers.setdefault(json.encode(chart), len(chart_numbers)))
        panels.append(
            h(
                ".readings",
                _readings(status, metric, effect, level),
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


# One comparison, as each school of statistics reads it


def _reading(title: str, basis: str, headline: object, finding: object, *rest: object) -> Html:
    return h(".card.reading", h("h3", title), h("p.muted", basis), h("p.headline", headline, finding), rest)


def _finding(metric: MetricResult, effect: Comparison, significant: bool) -> Html:
    tone, word = view.direction(metric, effect)
    return badge(tone, f"significantly {word}") if significant else badge("plain", "not significant")


def _sequential(metric: MetricResult, effect: Comparison, level: str) -> Html:
    test, closed, removed = effect.sequential, effect.matured, effect.variance_removed
    settled = None
    if closed and closed.lift != effect.lift:
        settled = (
            term("matured", "Closed windows"),
            [numbers.lift(closed.lift), h("small", numbers.lifts(closed.lift_interval))],
        )
    rows = facts(
        (term("interval", f"Lift, {level} interval"), numbers.lifts(test.lift_interval)),
        (
            "Difference",
            [
                numbers.difference(metric.kind, effect.difference),
                h("small", numbers.differences(metric.kind, test.difference_interval)),
            ],
        ),
        (term("p_value", "Sequential p-value"), numbers.p_value(test.p_value)),
        settled,
        None if removed is None else (term("variance_removed"), numbers.share(removed)),
    )
    lift = [h("strong", numbers.lift(effect.lift)), " lift "]
    basis = "Valid however often the results were looked at."
    return _reading("Frequentist", basis, lift, _finding(metric, effect, test.significant), rows)


def _bayesian(metric: MetricResult, effect: Comparison, level: str) -> Html:
    belief = effect.bayesian
    rows = facts(
        (f"Lift, {level} credible interval", numbers.lifts(belief.lift_interval)),
        (term("stakes", "Expected gain per 1,000 subjects"), numbers.signed(belief.gain_per_1000)),
        (
            term("stakes", "Expected risk per 1,000 subjects"),
            numbers.risk(belief.risk_per_1000, belief.gain_per_1000),
        ),
    )
    chance = [h("strong", numbers.probability(belief.probability_better)), " chance that "]
    word = "higher" if metric.goal == "none" else "better"
    basis = f"What to believe about {metric.key}, given the data and the prior."
    return _reading("Bayesian", basis, chance, [h("bdi", effect.variant), f" is {word}"], rows)


def _fixed(status: Findings, metric: MetricResult, effect: TestedComparison, lead: Lead, level: str) -> Html:
    corrected = lead.corrected[status.method.correction]
    correction = status.method.correction.replace("_", "-").title()
    rows: list[tuple[object, object] | None] = [
        (f"Lift, {level} interval", numbers.lifts(lead.lift_interval)),
        ("Difference", numbers.differences(metric.kind, lead.difference_interval)),
        (f"p-value after {correction}", numbers.precise_p_value(corrected))
        if corrected != lead.p_value
        else None,
    ]
    others = []
    if effect.bootstrap:
        others.append(("Bootstrap", numbers.differences(metric.kind, effect.bootstrap.difference_interval)))
    if size := view.effect_size(effect):
        others.append(size)
    tests = asdict(effect.classical) if effect.classical else {}
    others += [
        (f"{labels.TESTS[name]}, p-value", numbers.precise_p_value(found.p_value))
        for name, found in tests.items()
        if isinstance(found, TestOutcome) and name != lead.test
    ]
    one_sided = ", one-sided" * (status.sides == 1 and not metric.guardrail)
    return _reading(
        "Fixed horizon",
        "Valid only if the sample size was fixed beforehand.",
        [h("strong", numbers.precise_p_value(lead.p_value)), f" p-value{one_sided} "],
        _finding(metric, effect, lead.significant),
        facts(*rows),
        h("small", f"{labels.TESTS[lead.test]}, because {lead.why}."),
        h("details", h("summary", "Other tests and effect size"), facts(*others)),
    )


def _readings(status: Status, metric: MetricResult, effect: Comparison, level: str) -> list[Html]:
    """Only an analysis has fixed-horizon tests, and it has them only where they are valid."""
    found = [_sequential(metric, effect, level), _bayesian(metric, effect, level)]
    if isinstance(status, Findings) and isinstance(effect, TestedComparison) and effect.lead:
        found.append(_fixed(status, metric, effect, effect.lead, level))
    return found
