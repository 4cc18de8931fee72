"""A plan, as a terminal shows it."""

from rich.console import Group, RenderableType

from allocator.cli.views.screen import plain, table
from allocator.model.plan import Plan
from allocator.present import numbers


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
