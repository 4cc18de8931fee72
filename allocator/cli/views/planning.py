"""A plan and a simulation of policies, as a terminal shows them."""

from msgspec.structs import asdict
from rich.console import Group, RenderableType

from allocator.cli.views.screen import plain, table
from allocator.model.experiment import Policy
from allocator.model.plan import Plan
from allocator.offline.simulation.scenario import Simulation
from allocator.present import numbers

LEGEND = (
    "Lost: conversions against always serving the best variant, with the policy left on to the end.",
    "Bad run: one run in twenty loses more.",
    "If stopped: lost when the verdict ends the experiment, and everyone gets its variant.",
    "Days: until half the runs had a verdict, which waits for the {window} window.",
    "Wrong: shipped a variant no better than the control, or kept the control against a lift worth having.",
)


def plan_view(plan: Plan) -> RenderableType:
    sizes = table("Test", "A variant", "In total", "Half end by", *(["Days"] if plan.days else []))
    modes = {
        "Fixed horizon, one look": plan,
        "Sequential (the default)": plan.sequential,
        "Planned": plan.planned,
    }
    for name, size in modes.items():
        if size:
            median = size.total_subjects if isinstance(size, Plan) else size.median_subjects
            counts = size.subjects_per_variant, size.total_subjects, median
            days = [f"{size.days:,.1f}"] if size.days else []
            sizes.add_row(name, *(f"{count:,}" if count else numbers.UNDEFINED for count in counts), *days)

    notes = []
    if len(set(plan.subjects_by_variant)) > 1:
        split = " + ".join(f"{size:,}" for size in plan.subjects_by_variant)
        notes.append(f"Sizes a variant are averages: the fixed horizon splits as {split}.")
    if plan.sequential and plan.planned:
        notes.append(
            f"The last two may be looked at any time. Set analysis.mde = {plan.mde:.3g}, and for the planned "
            f"one analysis.planned_subjects = {plan.planned.planned_subjects}."
        )
    if plan.days:
        notes.append("A verdict comes one metric window after these days.")
    return Group(plain(_headline(plan), "bold"), "", sizes, *([""] if notes else []), *map(plain, notes))


def _headline(plan: Plan) -> str:
    show = numbers.number if plan.sd else numbers.rate
    lift = numbers.lift(plan.mde if plan.target > plan.baseline else -plan.mde)
    return (
        f"{plan.subjects_per_variant:,} subjects a variant tell {show(plan.baseline)} "
        f"from {show(plan.target)} ({lift}) with power {numbers.probability(plan.power)}, "
        f"at alpha {plan.alpha:.3g}, {'one' if plan.sides == 1 else 'two'}-sided."
    )


def simulation_view(result: Simulation) -> RenderableType:
    scenario = result.scenario
    rows = table("Policy", "Lost", "Bad run", "If stopped", "Days", "Decided", "Shipped best", "Wrong")
    for one in result.policies:
        rows.add_row(
            plain(_name(one.policy)),
            f"{one.lost:,.0f} ± {one.lost_error:,.0f}",
            f"{one.worst_lost:,.0f}",
            f"{one.lost_if_stopped:,.0f}",
            numbers.UNDEFINED if one.median_days is None else f"{one.median_days:.1f}",
            *(map(numbers.share, (one.decided, one.shipped_best, one.error_rate))),
        )
    title = (
        f"Rates {', '.join(map(numbers.rate, scenario.rates))}; {scenario.daily_subjects:,} subjects a day "
        f"for {scenario.days:g} days; {scenario.runs:,} runs each"
    )
    legend = (plain(line.format(window=scenario.window), "dim") for line in LEGEND)
    return Group(plain(title, "bold"), "", rows, "", *legend)


def _name(policy: Policy) -> str:
    options = [
        f"{name}={value}" for name, value in asdict(policy).items() if name != "type" and value is not None
    ]
    return " ".join([policy.type, *options])
