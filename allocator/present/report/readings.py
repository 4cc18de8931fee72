"""One metric and one pair of variants, as each school of statistics reads them."""

from msgspec.structs import asdict

from allocator.model.fixed_horizon import Findings, Lead, TestedComparison, TestOutcome
from allocator.model.status import Comparison, MetricResult, Status
from allocator.present import labels, numbers, view
from allocator.present.report.markup import Html, badge, facts, h, term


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


def readings(status: Status, metric: MetricResult, effect: Comparison, level: str) -> list[Html]:
    """Only an analysis has fixed-horizon tests, and it has them only where they are valid."""
    found = [_sequential(metric, effect, level), _bayesian(metric, effect, level)]
    if isinstance(status, Findings) and isinstance(effect, TestedComparison) and effect.lead:
        found.append(_fixed(status, metric, effect, effect.lead, level))
    return found
