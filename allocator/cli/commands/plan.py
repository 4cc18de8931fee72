"""`allocator plan`."""

from typing import Any

import click

from allocator.cli.numbers import Fraction, Fractions


@click.command()
@click.option("--baseline", type=Fraction(), required=True, help="The control's rate; with --sd, its mean.")
@click.option("--target", type=Fraction(), help="The rate or mean that a variant should reach.")
@click.option("--mde", type=Fraction(), help="The same as a relative effect: 0.05 is 5% of the baseline.")
@click.option("--subjects", type=int, help="Subjects a variant.")
@click.option("--power", type=Fraction(), help="The chance of finding the effect.  [default: 0.8]")
@click.option("--alpha", type=Fraction(), help="The chance of a false positive.  [default: 0.05]")
@click.option("--sd", type=float, help="The standard deviation between subjects, to plan for a mean.")
@click.option("--goal", type=click.Choice(["increase", "decrease"]), help="Which way --mde points.")
@click.option("--sides", type=click.IntRange(1, 2), default=2, show_default=True, help="Of the test.")
@click.option("--variants", type=int, help="How many, with the control.  [default: 2]")
@click.option("--weights", type=Fractions(), help="An unequal split, the control first: 9,1.")
@click.option("--daily-subjects", type=float, help="New subjects a day, in total, to get days.")
@click.option("--json", "as_json", is_flag=True, help="Write one JSON document.")
def plan(as_json: bool, **question: Any) -> None:
    """Work out sample size, effect, alpha or power. Give the other three."""
    import msgspec

    from allocator.cli.plan_view import plan_view
    from allocator.cli.screen import console
    from allocator.offline import planning

    answer = planning.plan(**question)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(answer)))
    else:
        console().print(plan_view(answer))


commands = [plan]
