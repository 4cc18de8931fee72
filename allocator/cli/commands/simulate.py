"""`allocator simulate`."""

from typing import Any

import click

from allocator.cli.numbers import Fraction, Fractions

ANALYSIS = ("alpha", "mde", "sides", "planned_subjects")


@click.command()
@click.option("--rates", type=Fractions(), required=True, help="True rates, the control first: 4%,4.5%,5%.")
@click.option("--daily-subjects", type=int, help="New subjects a day, in total.  [default: 10000]")
@click.option("--days", type=float, help="How long they arrive for.  [default: 14]")
@click.option("--drift", type=Fraction(), help="How much all rates change by the end: -0.5 halves them.")
@click.option("--drift-shape", type=click.Choice(["linear", "step"]), help="Steadily, or at once half-way.")
@click.option("--delay", help="The mean wait for a conversion, such as P2D.  [default: none]")
@click.option("--delayed", type=Fraction(), help="The share of conversions that wait.  [default: all]")
@click.option("--window", help="The metric's window, which a verdict waits for.  [default: P7D]")
@click.option("--goal", type=click.Choice(["increase", "decrease"]), help="Whether more is better.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    help="Repeat to compare: fixed, top_two, thompson:floor=0.05,half_life=P3D.  [default: all four]",
)
@click.option("--weights", type=Fractions(), help="The fixed policy's split: 9,1.  [default: equal]")
@click.option("--alpha", type=Fraction(), help="As in an experiment's analysis.  [default: 0.05]")
@click.option("--mde", type=Fraction(), help="The smallest lift worth having.  [default: none]")
@click.option("--sides", type=int, help="As in an experiment's analysis.  [default: 2]")
@click.option("--planned-subjects", type=int, help="Planned mode, for the fixed policy.")
@click.option("--runs", type=int, help="Experiments to simulate for each policy.  [default: 100]")
@click.option("--seed", type=int, help="The same seed gives the same figures.  [default: 0]")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON document.")
def simulate(as_json: bool, policies: tuple[str, ...], **options: Any) -> None:
    """Compare policies on conversions lost, speed and error rate."""
    import msgspec
    from rich.console import Console
    from rich.progress import Progress

    from allocator.cli.screen import console
    from allocator.cli.simulation_view import simulation_view
    from allocator.offline.simulation import compare
    from allocator.offline.simulation.scenario import Scenario

    if len(options["rates"]) < 2 or not all(0 <= rate <= 1 for rate in options["rates"]):
        raise click.UsageError("--rates needs two or more rates between 0 and 1, such as 4%,5% or 0.04,0.05")
    options["policies"] = [_policy(text) for text in policies] or None
    given = {name: value for name, value in options.items() if value is not None}
    given["analysis"] = {name: given.pop(name) for name in ANALYSIS if name in given}
    try:
        scenario = msgspec.convert(given, Scenario, strict=False)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error)) from None

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Simulating", total=scenario.runs * len(scenario.policies))
        result = compare.simulate(scenario, lambda runs: bar.advance(task, runs))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(result)))
    else:
        console().print(simulation_view(result))


def _policy(text: str) -> dict[str, str]:
    kind, _, options = text.partition(":")
    pairs = (option.partition("=") for option in options.split(",") if option)
    return {"type": kind.strip()} | {name.strip(): value.strip() for name, _, value in pairs}


commands = [simulate]
