"""A comparison of policies, as a terminal shows it."""

from msgspec.structs import asdict
from rich.console import Group, RenderableType

from allocator.cli.views.screen import plain, table
from allocator.model.experiment import Policy
from allocator.offline.simulation.scenario import Simulation
from allocator.present import numbers

LEGEND = (
    "Lost: conversions against always serving the best variant, with the policy left on to the end.",
    "Bad run: one run in twenty loses more.",
    "Days: until half the runs had a verdict, which waits for the {window} window.",
    "Wrong: shipped a variant no better than the control, or kept the control against a lift worth having.",
)


def simulation_view(result: Simulation) -> RenderableType:
    scenario = result.scenario
    rows = table("Policy", "Lost", "Bad run", "Days", "Decided", "Shipped best", "Wrong")
    for one in result.policies:
        rows.add_row(
            plain(_name(one.policy)),
            f"{one.lost:,.0f} ± {one.lost_error:,.0f}",
            f"{one.worst_lost:,.0f}",
            numbers.UNDEFINED if one.median_days is None else f"{one.median_days:.1f}",
            *(f"{share:.1%}" for share in (one.decided, one.shipped_best, one.error_rate)),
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
