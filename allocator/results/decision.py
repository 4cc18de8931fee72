"""What to do now, in one sentence."""

from allocator.model.metric import Metric
from allocator.model.standing import Verdict
from allocator.model.status import Decision, SampleRatio
from allocator.results import outlook
from allocator.results.evidence import Cohort, Evidence
from allocator.results.verdict import harms, leader, open_margins, supported

UNITS = (("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def decision(evidence: Evidence, sample_ratio: SampleRatio) -> Decision:
    keys, primary = evidence.experiment.variant_keys, evidence.experiment.metrics[0]
    if sample_ratio.alarm:
        return Decision(
            "investigate",
            None,
            "Do not trust these results yet: the variants did not get the shares of subjects that they "
            "should have, which usually means a fault in how subjects are assigned or recorded.",
        )
    if harmed := harms(evidence):
        metric, variant = harmed[0]
        effect = _effect(evidence.open(metric), variant)
        summary = f"Investigate before shipping: {keys[variant]} harms a guardrail, as it {effect}."
        return Decision("investigate", keys[variant], summary)
    if final := evidence.standing.verdict or supported(evidence):
        return Decision(final.action, final.variant, _final_summary(evidence, final), decided_at=final.at)
    for cohort in (evidence.matured(primary), evidence.open(primary)):
        if cohort.subjects and (ahead := leader(cohort)) is not None:
            return _leading(evidence, cohort, ahead)
    return _wait(evidence)


def _final_summary(evidence: Evidence, final: Verdict) -> str:
    experiment = evidence.experiment
    keys, primary = experiment.variant_keys, evidence.matured(experiment.metrics[0])
    if final.variant is None or final.action == "keep_control":
        mde = _percent(experiment.analysis.mde)
        return f"Keep {keys[0]}: no variant improves {primary.metric.key} by as much as {mde}."
    variant = keys.index(final.variant)
    if not primary.better[variant - 1]:
        return (
            f"Ship {final.variant}: it beat {keys[0]} on {primary.metric.key} when the test was decided, "
            "though the data since then are less clear."
        )
    return f"Ship {final.variant}: it {_effect(primary, variant)}, which is more than chance explains."


def _leading(evidence: Evidence, cohort: Cohort, variant: int) -> Decision:
    key, margins = evidence.experiment.variant_keys[variant], open_margins(evidence, variant)
    lead = f"So far {key} {_effect(cohort, variant)}"
    if _over(evidence):
        return Decision("leading", key, f"{lead}, but the experiment stopped before that could be confirmed.")
    needs = [outlook.subjects_to_clear(evidence, guardrail, variant) for guardrail in margins]
    subjects = None if None in needs else max((need or 0 for need in needs), default=0)
    if margins:
        doubt = f"harm of {_percent(margins[0].margin or 0)} to {margins[0].key} is not ruled out yet"
    else:
        doubt = "recent subjects may still act, and it may only be making them act sooner"
    return _forecast(evidence, Decision("leading", key, f"{lead}, but {doubt}"), subjects, margins)


def _wait(evidence: Evidence) -> Decision:
    primary = evidence.open(evidence.experiment.metrics[0])
    if _over(evidence):
        return Decision("wait", None, "The experiment stopped before it showed which variant is better.")
    if not primary.subjects:
        return Decision("wait", None, "No subjects have been enrolled yet.")
    summary = f"Too early to call: no variant is clearly better than {evidence.experiment.variant_keys[0]}"
    waiting = Decision("wait", None, f"{summary} on {primary.metric.key}")
    return _forecast(evidence, waiting, outlook.subjects_to_decide(evidence), [])


def _forecast(evidence: Evidence, pending: Decision, subjects: int | None, margins: list[Metric]) -> Decision:
    """Add what is still needed, and end the sentence."""
    needs = [f"{subjects:,} more subjects"] if subjects else []
    if subjects is not None:
        metrics = [evidence.experiment.metrics[0], *margins]
        pending.subjects_needed = subjects
        pending.seconds_needed = outlook.seconds_to_decide(evidence, subjects, metrics)
    if pending.seconds_needed:
        needs.append(_duration(pending.seconds_needed))
    pending.summary += f"; expect an answer after about {' and '.join(needs)}." if needs else "."
    return pending


def _over(evidence: Evidence) -> bool:
    return evidence.standing.state in ("stopped", "archived")


def _effect(cohort: Cohort, variant: int) -> str:
    difference, lift = cohort.contrast.difference[variant - 1], cohort.contrast.lift[variant - 1]
    size = _percent(abs(lift)) if lift > -1 else f"{abs(difference):.3g}"
    verb, control = "raises" if difference > 0 else "lowers", cohort.experiment.variant_keys[0]
    return f"{verb} {cohort.metric.key} by {size} against {control}"


def _percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.995 else f"{100 * share:.2g}%"


def _duration(seconds: float) -> str:
    unit, length = next((pair for pair in UNITS if seconds >= 2 * pair[1]), UNITS[-1])
    count = max(round(seconds / length), 1)
    return f"{count:,} {unit}{'s' if count > 1 else ''}"
