"""The document that the dashboard draws an experiment's page from.

It has a table for every metric, but segments for one metric and one variant only. So it is smaller than the
status, and stays so for the largest experiments.
"""

from msgspec import Struct
from msgspec.structs import replace

from allocator.model.experiment import Experiment, State
from allocator.model.history import Chosen, Focus, choose
from allocator.model.status import Comparison, Decision, MetricResult, Status
from allocator.present import labels, numbers, view
from allocator.present.view import Check, Figure, MetricView, SegmentView, VerdictView
from allocator.results.comparisons import comparison
from allocator.results.evidence import Evidence


class PairView(Struct):
    figures: list[Figure]
    caveat: tuple[str, str] | None  # what seems to be so, and why it is not proven


class Segments(Struct):
    metric: str
    variant: int  # the place of the one that is set against the control
    rows: list[SegmentView]
    weights: list[list[tuple[float, str]] | None]  # for each row that has weights of its own


class ExperimentPage(Struct):
    focus: Focus
    state: State
    subjects: int
    decision: Decision
    served: str | None
    policy: str
    verdict: VerdictView
    weights: list[str]
    metrics: list[MetricView]
    pair: PairView | None
    health: list[Check]
    guardrails: list[Check]
    segments: Segments | None


def experiment_page(evidence: Evidence, status: Status, focus: Focus) -> ExperimentPage:
    experiment, keys = evidence.experiment, evidence.experiment.variant_keys
    if focus.variant is None:
        focus = replace(focus, variant=view.foremost_rival(status, focus.baseline or keys[0]))
    chosen = choose(experiment, focus)
    metric = status.metrics[experiment.metrics.index(chosen.metric)]
    # The status has the pairs against the control already.
    if chosen.baseline:
        pair = comparison(experiment, evidence.counts, evidence.run_state, chosen)
    else:
        pair = metric.comparisons[chosen.variant - 1]
    return ExperimentPage(
        focus=Focus(metric.key, keys[chosen.baseline], keys[chosen.variant]),
        state=status.state,
        subjects=status.subjects,
        decision=status.decision,
        served=view.served(status),
        policy=labels.POLICIES[status.policy],
        verdict=view.verdict(status, experiment),
        weights=list(map(numbers.share, view.weights(status))),
        metrics=[view.metric_view(status, one, experiment) for one in status.metrics],
        pair=None
        if pair.difference is None
        else PairView(_figures(metric, pair), _caveat(experiment, metric, pair)),
        health=view.health_checks(status),
        guardrails=view.guardrail_checks(status),
        segments=_segments(experiment, status, metric, chosen) if status.segments else None,
    )


def _figures(metric: MetricResult, pair: Comparison) -> list[Figure]:
    test, belief, matured = pair.sequential, pair.bayesian, pair.matured
    word = "higher" if metric.goal == "none" else "better"
    chance = numbers.probability(belief.probability_better)
    finding = "significant" if test.significant else "not significant"
    closed = Figure("Lift in closed windows", numbers.UNDEFINED, "none to go on yet", "matured")
    if matured and matured.lift is not None:
        closed.value = numbers.lift(matured.lift)
        closed.note = f"{numbers.lifts(matured.lift_interval)}, {numbers.plural(matured.subjects, 'subject')}"
    figures = [
        Figure(f"Chance to be {word}", chance, f"than {pair.baseline}", "probability_better"),
        Figure(labels.HEADINGS["p_value"], numbers.p_value(test.p_value), finding, "p_value", "significant"),
        closed,
    ]
    if metric.goal != "none" and belief.gain_per_1000 is not None:
        risk = f"at a risk of {numbers.risk(belief.risk_per_1000, belief.gain_per_1000)}"
        figures.append(
            Figure("Gain per 1,000 subjects", numbers.signed(belief.gain_per_1000), risk, "stakes")
        )
    if pair.variance_removed is not None:
        removed = numbers.share(pair.variance_removed)
        figures.append(Figure("Variance removed", removed, "by a covariate", "variance_removed"))
    return figures


def _caveat(experiment: Experiment, metric: MetricResult, pair: Comparison) -> tuple[str, str] | None:
    better = pair.bayesian.probability_better
    if better is None or pair.sequential.significant or metric.goal == "none" or not metric.trusted:
        return None
    # A one-sided test never calls a variant worse, however many subjects come.
    if (max(better, 1 - better) if experiment.analysis.sides == 2 else better) < view.CONVINCING:
        return None
    why = (
        "The chance, and the charts of the likely lift, are the best guess from the data so far. "
        "The p-value and the interval must hold however often you look, so they need more subjects."
    )
    if experiment.policy.is_bandit and experiment.policy.type != "adaptive":
        why += " A bandit sends few to a variant that is behind, which delays proof."
    return f"Likely {'better' if better > 0.5 else 'worse'}, but not proven.", why


def _segments(experiment: Experiment, status: Status, metric: MetricResult, chosen: Chosen) -> Segments:
    variant = chosen.variant or chosen.baseline
    rows = [view.segment_view(segment, metric, (0, variant)) for segment in status.segments]
    weights = [
        [(one.weight, numbers.share(one.weight)) for one in segment.variants]
        if segment.attribute == experiment.policy.by
        else None
        for segment in status.segments
    ]
    return Segments(metric.key, variant, rows, weights)
