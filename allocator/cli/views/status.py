"""A status as a terminal shows it: the verdict first, then the evidence."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from allocator.cli.views.screen import TONE_STYLES, plain, share_bar, table
from allocator.model.fixed_horizon import Findings
from allocator.model.listing import Summary
from allocator.model.run_state import Action
from allocator.model.status import Decision, Effect, MetricResult, Observed, Status
from allocator.present import labels, numbers, view

ACTION_STYLES: dict[Action, str] = {
    "wait": "bold",
    "leading": "bold cyan",
    "ship": "bold green",
    "keep_control": "bold yellow",
    "investigate": "bold red",
}


def status_view(status: Status, segment_metric: str | None = None) -> RenderableType:
    parts: list[RenderableType] = [heading(status), verdict(status.decision)]
    parts += [plain(f"Warning: {warning}", "yellow") for warning in status.health.warnings]
    parts += ["", _allocation(status)]
    for metric in status.metrics:
        parts += ["", *_metric(metric)]
    if status.segments:
        parts += ["", *_segments(status, segment_metric)]
    return Group(*parts)


def list_view(experiments: Sequence[Summary]) -> RenderableType:
    if not experiments:
        return "There are no experiments yet. Create one with `allocator apply FILE`."
    rows = table("Experiment", "State", "Policy", "Subjects", "Leader", "Verdict", left=(0, 1, 2, 4, 5))
    for one in experiments:
        alarms = plain("".join(f" ({alarm.replace('_', ' ')})" for alarm in one.alarms), "red")
        leader = plain(one.leader or numbers.UNDEFINED)
        state = plain(f"{one.state}, serving {one.serving}" if one.serving else one.state)
        rows.add_row(
            plain(one.key), state, one.policy, f"{one.subjects:,}", leader, action(one.decision) + alarms
        )
    return rows


def _served(status: Status) -> str | None:
    """What a server gives everyone after the stop. A file is stopped too, but serves nothing."""
    over = status.state in ("stopped", "archived") and not isinstance(status, Findings)
    return status.winner or (status.variants[0].key if over else None)


def heading(status: Status) -> Text:
    state = f"{status.state}, serving {_served(status)}" if _served(status) else status.state
    if status.enrolment_ended_at and not _served(status):
        state = "enrolment ended"
    facts = f"  {state} · {status.policy} · {numbers.plural(status.subjects, 'subject')}"
    return Text.assemble(plain(status.experiment, "bold"), plain(facts, "dim"))


def action(name: Action) -> Text:
    return Text(name.replace("_", " ").upper(), ACTION_STYLES[name])


def verdict(decision: Decision) -> Text:
    return Text.assemble(action(decision.action), "  ", plain(decision.summary))


def mean(metric: MetricResult, observed: Observed) -> str:
    return (numbers.rate if metric.type == "conversion" else numbers.number)(observed.mean)


def _allocation(status: Status) -> Table:
    rows = table("Variant", "Subjects", "Weight now", left=(0, 2))
    only = _served(status) or (status.enrolment_ended_at and status.variants[0].key)
    for variant in status.variants:
        weight = float(variant.key == only) if only else variant.weight
        rows.add_row(plain(variant.key), f"{variant.subjects:,}", share_bar(weight))
    return rows


def _effect(metric: MetricResult, effects: Sequence[Effect], variant: str) -> list[Text]:
    """The lift over the control, its interval and p-value; coloured only when significant."""
    control = metric.variants[0].key
    effect = next((one for one in effects if (one.variant, one.baseline) == (variant, control)), None)
    if effect is None:
        return [Text()] * 3
    test, style = effect.sequential, ""
    if test.significant and effect.difference:
        style = TONE_STYLES[view.direction(metric, effect)[0]]
    cells = numbers.lift(effect.lift), numbers.lifts(test.lift_interval), numbers.p_value(test.p_value)
    return [Text(cell, style) for cell in cells]


def _metric(metric: MetricResult) -> Iterator[RenderableType]:
    notes = [
        metric.type,
        *["guardrail"] * metric.guardrail,
        *[labels.GOALS[metric.goal]] * (metric.goal != "increase"),
    ]
    yield Text.assemble(plain(metric.key, "bold"), ("  " + " · ".join(notes), "dim"))
    amounts = ("Converted", "Rate") if metric.type == "conversion" else ("Total", "Mean")
    rows = table("Variant", *amounts, "Lift", "Interval", "p", "P(best)")
    for variant in metric.variants:
        total = f"{variant.total:,.0f}" if variant.total % 1 == 0 else numbers.number(variant.total)
        effect = _effect(metric, metric.comparisons, variant.key)
        best = numbers.probability(variant.probability_best)
        rows.add_row(plain(variant.key), total, mean(metric, variant), *effect, best)
    yield rows
    if missed := [f"{count:,} {why.replace('_', ' ')}" for why, count in metric.uncounted.items() if count]:
        yield plain(f"Events not counted: {', '.join(missed)}", "dim")


def _segments(status: Status, key: str | None) -> Iterator[RenderableType]:
    key = key or status.segments[0].metrics[0].key
    metric = next(one for one in status.metrics if one.key == key)
    yield Text.assemble(plain(f"{metric.key} by segment", "bold"), ("  exploratory", "dim"))
    average = "Rate" if metric.type == "conversion" else "Mean"
    rows = table("Segment", "Variant", "Subjects", average, "Lift", "Interval", "p", left=(0, 1))
    for segment in status.segments:
        name = f"{segment.attribute}: {'(other)' if segment.value is None else segment.value}"
        results = next(one for one in segment.metrics if one.key == key)
        for variant in results.variants if segment.subjects else ():
            effect = _effect(metric, results.comparisons, variant.key)
            rows.add_row(
                plain(name), plain(variant.key), f"{variant.subjects:,}", mean(metric, variant), *effect
            )
            name = ""
    yield rows
