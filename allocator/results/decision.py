"""What to do now, in one sentence."""

import numpy as np

from allocator.model.metric import Metric
from allocator.model.status import Decision, SampleRatio
from allocator.results import outlook
from allocator.results.evidence import Cohort, Evidence
from allocator.results.verdict import contenders, futile, harms, open_margins, supported, winners, worthwhile
from allocator.results.wording import duration, effect, percent

DOUBT = "Check before you"


def decision(evidence: Evidence, sample_ratio: SampleRatio) -> Decision:
    keys = evidence.experiment.variant_keys
    if sample_ratio.alarm:
        return Decision(
            "investigate",
            None,
            "Do not trust these results yet: the variants did not get the shares of subjects that they "
            "should have, which usually means a fault in how subjects are assigned or recorded.",
        )
    if harmed := harms(evidence):
        metric, variant = harmed[0]
        harm = effect(evidence.open(metric), variant)
        summary = f"Investigate before shipping: {keys[variant]} harms a guardrail, as it {harm}."
        return Decision("investigate", keys[variant], summary)
    if final := evidence.standing.verdict or supported(evidence):
        winner = final.variant if final.action == "ship" else None
        summary = _ship(evidence, keys.index(winner)) if winner else _keep(evidence)
        return Decision(final.action, final.variant, summary, final.at, summary.startswith(DOUBT))
    for cohort in (*evidence.looks(matured=True), *evidence.looks(matured=False)):
        if ahead := winners(cohort):
            return _leading(evidence, cohort, next(iter(ahead)))
    return _wait(evidence)


def _ship(evidence: Evidence, variant: int) -> str:
    """A verdict stands once it is recorded, so its sentence must own up to what has happened since."""
    keys, latest = evidence.experiment.variant_keys, evidence.matured(evidence.experiment.metrics[0])
    then = f"it beat {keys[0]} on {latest.metric.key} when the test was decided"
    shown = [cohort for cohort in evidence.looks(matured=True) if cohort.better[variant - 1]]
    if latest.behind[variant - 1]:
        return f"{DOUBT} ship {keys[variant]}: {then}, but by now it {effect(latest, variant)}."
    if margins := open_margins(evidence, variant):
        return f"{DOUBT} ship {keys[variant]}: {then}, but {_doubt(evidence, margins[0])}."
    if not shown:
        return f"Ship {keys[variant]}: {then}, though the data since then are less clear."
    return f"Ship {keys[variant]}: it {effect(shown[-1], variant)}, which is more than chance explains."


def _keep(evidence: Evidence) -> str:
    experiment = evidence.experiment
    keys, latest = experiment.variant_keys, evidence.matured(experiment.metrics[0])
    lift, mde = float(worthwhile(experiment, latest.contrast.baseline).max()), experiment.analysis.mde
    amount = f"{latest.metric.key} by as much as {percent(lift)}"
    if lift < mde:
        amount += f" ({percent(mde)} of those who do not convert)"
    if any(futile(experiment, cohort.contrast, cohort.reading) for cohort in evidence.looks(matured=True)):
        return f"Keep {keys[0]}: no variant improves {amount}."
    then = f"no variant seemed to improve {amount} when the test was decided"
    if (variant := next(iter(winners(latest)), None)) is not None:
        return f"{DOUBT} keep {keys[0]}: {then}, but by now {keys[variant]} {effect(latest, variant)}."
    return f"Keep {keys[0]}: {then}, though the data since then are less clear."


def _leading(evidence: Evidence, cohort: Cohort, variant: int) -> Decision:
    key, margins = evidence.experiment.variant_keys[variant], open_margins(evidence, variant)
    lead = f"So far {key} {effect(cohort, variant)}"
    if _over(evidence):
        return Decision("leading", key, f"{lead}, but the experiment stopped before that could be confirmed.")
    needs = {one.key: outlook.subjects_to_clear(evidence, one, variant) for one in margins}
    subjects = None if None in needs.values() else max((need or 0 for need in needs.values()), default=0)
    if margins:
        doubt = _doubt(evidence, next((one for one in margins if needs[one.key] is None), margins[0]))
    else:
        doubt = "recent subjects may still act, and it may only be making them act sooner"
    return _forecast(evidence, Decision("leading", key, f"{lead}, but {doubt}"), subjects, margins)


def _doubt(evidence: Evidence, guardrail: Metric) -> str:
    if not evidence.open(guardrail).strata.conversions[:, 0].any():
        control = evidence.experiment.variant_keys[0]
        return f"the margin on {guardrail.key} cannot be judged while {control} has no such event"
    return f"harm of {percent(guardrail.margin or 0)} to {guardrail.key} is not ruled out yet"


def _wait(evidence: Evidence) -> Decision:
    experiment = evidence.experiment
    keys, primary, tried = (
        experiment.variant_keys,
        evidence.open(experiment.metrics[0]),
        contenders(experiment),
    )
    losing = ""
    if (behind := primary.behind & tried).any():
        worst = 1 + int(np.where(behind, np.abs(primary.contrast.difference), 0).argmax())
        losing = f"So far {keys[worst]} {effect(primary, worst)}"
    if _over(evidence):
        if losing:
            return Decision("wait", None, f"{losing}, and the experiment stopped before a verdict.")
        return Decision("wait", None, "The experiment stopped before it showed which variant is better.")
    if not primary.subjects:
        return Decision("wait", None, "No subjects have been enrolled yet.")
    if not tried.any():
        return Decision(
            "wait", None, f"There is nothing to decide while only {keys[0]} has a weight above 0."
        )
    if losing and (behind == tried).all():
        summary = f"{losing}, and no variant is ahead"
    else:
        opening = f"{losing}, and it is too early to call the rest" if losing else "Too early to call"
        summary = f"{opening}: no variant is clearly better than {keys[0]} on {primary.metric.key}"
    return _forecast(evidence, Decision("wait", None, summary), outlook.subjects_to_decide(evidence), [])


def _forecast(evidence: Evidence, pending: Decision, subjects: int | None, margins: list[Metric]) -> Decision:
    """Add what is still needed, and end the sentence."""
    needs = [f"{subjects:,} more subjects"] if subjects else []
    if subjects is not None:
        metrics = [evidence.experiment.metrics[0], *margins]
        pending.subjects_needed = subjects
        pending.seconds_needed = outlook.seconds_to_decide(evidence, subjects, metrics)
    if pending.seconds_needed:
        needs.append(duration(pending.seconds_needed))
    pending.summary += f"; expect an answer after about {' and '.join(needs)}." if needs else "."
    return pending


def _over(evidence: Evidence) -> bool:
    return evidence.standing.state in ("stopped", "archived")
