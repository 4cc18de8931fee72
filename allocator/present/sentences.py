"""A ruling in words. Every sentence is made from a reason code, and nothing reads one back."""

from typing import NamedTuple

import numpy as np

from allocator.model.metric import Metric
from allocator.model.status import Decision, SampleRatio
from allocator.present import numbers
from allocator.results import forecast, proof
from allocator.results.evidence import Cohort, Evidence
from allocator.results.health import misplaced_share, silent_guardrails
from allocator.results.verdict import Ruling, objection_to, open_margins, rule, served


class Words(NamedTuple):
    advice: str  # such as "Ship green"; empty where there is none to give
    explanation: str  # starts with a word of ours, so that it may take a capital


def decision(evidence: Evidence, sample_ratio: SampleRatio) -> Decision:
    ruling, run_state = rule(evidence, sample_ratio.alarm), evidence.run_state
    key = None if ruling.variant is None else evidence.experiment.variant_keys[ruling.variant]
    found = Decision(ruling.action, key, "", reason=ruling.reason)
    # Only a verdict names a variant that was announced: the control if it was kept, else the winner.
    fallen = [one for one in run_state.announced if not (ruling.is_verdict and one.variant == key)]
    found.doubted = bool(fallen)
    if ruling.is_verdict:
        in_force = [one.at for one in run_state.announced if one not in fallen and one.withdrawn_at is None]
        found.decided_at = in_force[-1] if in_force else run_state.now

    if ruling.tamed and evidence.tamed:
        evidence = evidence.tamed
    if ruling.action in ("wait", "leading"):
        advice, explanation = _pending(evidence, ruling)
        explanation += _forecast(evidence, ruling, found)
    elif ruling.is_verdict:
        advice, explanation = _verdict(evidence, ruling)
    else:
        advice, explanation = _alarm(evidence, ruling, sample_ratio)
    if ruling.tamed:
        explanation += ". These figures take an outlier as a usual subject"
    if fallen and ruling.reason != "withdrawn":
        explanation += f". The earlier verdict, to {_announced(evidence, fallen[-1].variant)}, is withdrawn"
    if winner_is_suspect(evidence, found):
        explanation += f". Everyone still gets {run_state.winner}: stop again without it to roll back"
    found.explanation = f"{explanation[0].upper()}{explanation[1:]}."
    found.summary = f"{advice}: {explanation}." if advice else found.explanation
    return found


def winner_is_suspect(evidence: Evidence, decision: Decision) -> bool:
    """Whether a stop serves a variant that has lost its verdict, or that the counts speak against."""
    winner = evidence.run_state.winner
    if winner in (None, evidence.experiment.variant_keys[0]):
        return False
    if decision.variant == winner:
        return decision.action == "investigate"
    return decision.reason == "worse" or any(one.variant == winner for one in evidence.run_state.announced)


def _announced(evidence: Evidence, key: str) -> str:
    return f"{'keep' if key == evidence.experiment.variant_keys[0] else 'ship'} {key}"


def _verdict(evidence: Evidence, ruling: Ruling) -> Words:
    experiment, matured = evidence.experiment, evidence.matured(evidence.primary)
    keys = experiment.variant_keys
    if ruling.variant:
        text = f"it {effect(matured, ruling.variant)}, which is more than chance explains"
        if silent := silent_guardrails(experiment, evidence.counts):
            text += f". No event has come for the guardrail {silent[0].key}, so check that it is being sent"
        return Words(f"Ship {keys[ruling.variant]}", text)
    if ruling.reason == "worse" and (worst := _worst(evidence)):
        others = ", and every other variant is worse too" if served(experiment).sum() > 1 else ""
        return Words(f"Keep {keys[0]}", f"the variant {keys[worst[0]]} is worse, as it {worst[1]}{others}")
    lift = float(np.nanmax(proof.worthwhile(experiment, matured.contrast.baseline)))
    live = served(experiment)
    which = "no variant that is still served" if live.any() and not live.all() else "no variant"
    text = f"{which} improves {evidence.primary.key} by as much as {percent(lift)}"
    if lift < experiment.analysis.target_lift:
        text += f" ({percent(experiment.analysis.target_lift)} of those who do not convert)"
    if worst := _worst(evidence):
        text += f", and {keys[worst[0]]} {worst[1]}"
    return Words(f"Keep {keys[0]}", text)


def _alarm(evidence: Evidence, ruling: Ruling, sample_ratio: SampleRatio) -> Words:
    keys, variant, metric = evidence.experiment.variant_keys, ruling.variant, ruling.metric
    if variant is None:
        return Words(
            "Do not trust these results yet",
            f"the split is uneven, as {misplaced_share(keys, sample_ratio)}. "
            "That usually means a fault in how subjects are assigned or recorded",
        )
    if ruling.reason == "outlier":
        return Words(
            "Check an outlier",
            f"the verdict would be to {_announced(evidence, keys[variant])}, but without one subject's very "
            f"large value it would be to {_announced(evidence, keys[ruling.rival or 0])}",
        )
    if metric is None:
        was = f"the verdict to {_announced(evidence, keys[variant])} no longer holds"
        return Words("Withdrawn", f"{was}, because {_why_withdrawn(evidence, variant)}")
    name, harm = f"the variant {keys[variant]}", effect(evidence.open(metric), variant)
    if ruling.reason == "guardrail_harm":
        return Words("Investigate before shipping", f"{name} harms a guardrail, as it {harm}")
    gain = effect(evidence.matured(evidence.primary), variant)
    if ruling.reason == "trade_off":
        return Words(
            "Weigh a trade-off",
            f"{name} {gain}, but it {harm}. If that is no harm, change the goal of {metric.key}",
        )
    return Words(
        "Judge a guardrail yourself",
        f"{name} {gain}, but it {harm}, and a margin relative to no events cannot be tested",
    )


def _why_withdrawn(evidence: Evidence, variant: int) -> str:
    experiment, primary = evidence.experiment, evidence.primary
    keys, rows = experiment.variant_keys, evidence.matured_rows(primary)
    for metric in [one for one in experiment.metrics if one.guardrail] + proof.secondaries(experiment):
        if variant and proof.worse(evidence, metric)[variant - 1]:
            return f"it {effect(evidence.open(metric), variant)}"
    if variant and not served(experiment)[variant - 1]:
        return "its weight is 0"
    proven = variant and proof.better(evidence, rows)[variant - 1]
    objection = objection_to(evidence, variant) if proven else None
    if objection and objection.rival:
        return f"{keys[objection.rival]} is now clearly ahead of it"
    if objection and objection.metric:
        return _doubt(evidence, objection)
    waiting = _awaiting_reports(evidence)
    if evidence.run_state.state == "running" and not evidence.run_state.enrolment_ended_at:
        waiting += ". Keep it running for a new verdict"
    if not variant:
        return f"today's counts do not rule out a worthwhile improvement of {primary.key}{waiting}"
    if proof.better(evidence, evidence.all_rows)[variant - 1]:
        return f"its lead rests on subjects who have not matured{waiting}"
    if not abs(evidence.open(primary).contrast.difference[variant - 1]) > 0:
        return f"on today's counts it is not ahead of {keys[0]}{waiting}"
    return f"today's counts do not prove it. So far it {effect(evidence.open(primary), variant)}{waiting}"


def _awaiting_reports(evidence: Evidence) -> str:
    """A clause, if some windows have closed and only the grace keeps them from counting."""
    grace, now = evidence.grace(evidence.primary), evidence.run_state.now
    matures = evidence.matures_at(evidence.primary)
    if evidence.run_state.state == "archived" or not ((matures >= now) & (matures - grace < now)).any():
        return ""
    return f". Events may still be reported up to {duration(grace)} late"


def _doubt(evidence: Evidence, ruling: Ruling) -> str:
    metric = ruling.metric
    if metric is None or ruling.variant is None:
        sooner = "recent subjects may still act, and it may only be making them act sooner"
        return sooner + _awaiting_reports(evidence)
    if ruling.reason == "margin_open":
        return f"harm of {percent(metric.margin or 0)} to {metric.key} is not ruled out yet"
    return f"it may do harm: so far it {effect(evidence.open(metric), ruling.variant)}"


def _worst(evidence: Evidence) -> tuple[int, str] | None:
    """The variant that is proven worst on the primary metric, and what it does. Served ones come first."""
    primary, live = evidence.open(evidence.primary), served(evidence.experiment)
    behind = proof.worse(evidence, evidence.primary) & (live | ~live.any())
    variant = 1 + int(np.where(behind, np.abs(primary.contrast.difference), 0).argmax())
    return (variant, effect(primary, variant)) if behind.any() else None


def _pending(evidence: Evidence, ruling: Ruling) -> Words:
    keys, primary = evidence.experiment.variant_keys, evidence.open(evidence.primary)
    if ruling.variant:
        lead = f"so far {keys[ruling.variant]} {effect(primary, ruling.variant)}"
        if _over(evidence) and ruling.reason == "windows_open":
            return Words("", f"{lead}, but the experiment stopped before that could be confirmed")
        return Words("", f"{lead}, but {_doubt(evidence, ruling)}")
    worst = _worst(evidence)
    losing = worst and f"so far {keys[worst[0]]} {worst[1]}"
    if _over(evidence):
        unshown = "the experiment stopped before it showed which variant is better"
        return Words("", f"{losing}, and the experiment stopped before a verdict" if losing else unshown)
    if ruling.reason == "no_subjects":
        return Words("", "no subjects have been enrolled yet")
    if ruling.reason == "retired":
        if not evidence.experiment.variants[0].weight:
            return Words("", f"nothing more can be compared while {keys[0]} has a weight of 0")
        return Words("", f"there is nothing to decide while only {keys[0]} has a weight above 0")
    undecided = f"no variant is clearly better than {keys[0]} on {primary.metric.key}"
    return Words("", f"{losing}, and {undecided}") if losing else Words("Too early to call", undecided)


def _forecast(evidence: Evidence, ruling: Ruling, pending: Decision) -> str:
    """Sets what is still needed, and gives the clause that says so."""
    run_state, margins = evidence.run_state, list[Metric]()
    if run_state.state == "archived" or ruling.reason in ("no_subjects", "retired", "possible_trade_off"):
        return ""
    if ruling.variant:
        margins = open_margins(evidence, ruling.variant)
        needs = [forecast.subjects_to_clear(evidence, one, ruling.variant) for one in margins]
        subjects = None if None in needs else max((need or 0 for need in needs), default=0)
    else:
        subjects = forecast.subjects_to_decide(evidence)
    if run_state.enrolment_ended_at and not _over(evidence):
        left = forecast.last_maturity(evidence) - run_state.now
        return f"; enrolment has ended, and the experiment stops in about {duration(max(left, 0))}"
    if subjects is None or _over(evidence):
        return ""
    pending.subjects_needed = subjects
    pending.seconds_needed = forecast.seconds_to_decide(evidence, subjects, [evidence.primary, *margins])
    parts = [f"{subjects:,} more subjects"] if subjects else []
    parts += [duration(pending.seconds_needed)] if pending.seconds_needed else []
    return f"; expect an answer after about {' and '.join(parts)}" if parts else ""


def _over(evidence: Evidence) -> bool:
    return evidence.run_state.state in ("stopped", "archived")


UNITS = (("year", 365 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def effect(cohort: Cohort, variant: int) -> str:
    """Such as "raises purchase by 12% against control". Without a lift, it gives the two means."""
    contrast, metric, at = cohort.contrast, cohort.metric, variant - 1
    verb, control = "raises" if contrast.difference[at] > 0 else "lowers", cohort.experiment.variant_keys[0]
    if contrast.lift[at] > -1:
        return f"{verb} {metric.key} by {percent(abs(contrast.lift[at]))} against {control}"
    show = percent if metric.type == "conversion" else numbers.number
    return (
        f"{verb} {metric.key} from {show(contrast.baseline[at])} in {control} to {show(contrast.variant[at])}"
    )


def percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.995 else f"{100 * share:.2g}%"


def duration(seconds: float) -> str:
    unit, length = next((pair for pair in UNITS if seconds >= 2 * pair[1]), UNITS[-1])
    count = max(round(seconds / length), 1)
    return f"{count:,} {unit}{'s' if count > 1 else ''}"
