"""Rules that were chosen after results could be seen.

A test's error rate holds for a question that was asked in advance. Whoever picks the metric or the subjects
afterwards can find a winner in noise. So a verdict names each such choice, and nothing ships by itself on it.
"""

from allocator.model.exclusions import Exclusion
from allocator.model.experiment import Experiment
from allocator.model.metric import Metric
from allocator.model.run import Rules
from allocator.model.sources import counting_rule


def _is_ahead(exclusion: Exclusion, now: float) -> bool:
    return exclusion.period is not None and exclusion.period[0] > now


def first_rules(
    first: Rules | None, old: Experiment, new: Experiment, now: float, suspects: tuple[str, ...] = ()
) -> Rules:
    """After an edit of a run with subjects. A period that has not begun is still open to choice.

    To exclude one of the `suspects` is no choice: a rule that was set in advance named that source, and it
    names an honest one too seldom to add to the error rate.
    """
    first = first or Rules(old.metrics, old.exclusions)
    past = [one for one in first.exclusions if not _is_ahead(one, now)]
    named = [one for one in new.exclusions if one.source in suspects and not one.is_among(past)]
    return Rules(first.metrics, past + named + [one for one in new.exclusions if _is_ahead(one, now)])


def changed_rules(first: Rules | None, experiment: Experiment) -> list[str]:
    """A clause for each rule that differs from the first ones. Changing it back takes it off the list."""
    if first is None:
        return []

    def differs(old: Metric, new: Metric) -> bool:
        same_counts = counting_rule(old, first.metrics) == counting_rule(new, experiment.metrics)
        return not same_counts or old.sign != new.sign

    found, was, primary = [], first.metrics[0], experiment.metrics[0]
    # A prior decides which variant a bandit favours, and so which it ends with.
    if differs(was, primary) or (was.prior or was.kind.default_prior) != (
        primary.prior or primary.kind.default_prior
    ):
        same_key = was.key == primary.key
        found.append(
            f"the primary metric {was.key} was changed"
            if same_key
            else f"{primary.key} replaced {was.key} as the primary metric"
        )
    guardrails = {metric.key: metric for metric in experiment.guardrails}
    for old in (metric for metric in first.metrics if metric.guardrail):
        if (new := guardrails.get(old.key)) is None:
            found.append(f"the guardrail {old.key} was removed")
        elif differs(old, new):
            found.append(f"the guardrail {old.key} was changed")
        elif old.margin and not (new.margin and new.margin <= old.margin):
            found.append(f"the guardrail {old.key} was loosened")
    for these, those, verb in (
        (experiment.exclusions, first.exclusions, "added"),
        (first.exclusions, experiment.exclusions, "taken back"),
    ):
        found += [f"an exclusion was {verb} ({one.why})" for one in these if not one.is_among(those)]
    return found
