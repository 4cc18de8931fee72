"""`allocator days`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from allocator.cli.output import json_option, phase_option, print_json
from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client


@click.command()
@click.argument("key")
@click.option("--metric", help="[default: the primary one]")
@click.option("--baseline", help="The variant to compare with.  [default: the control]")
@click.option("--variant", help="[default: the first after the control]")
@phase_option
@json_option
@with_client
def days(client: Client, key: str, phase: int | None, as_json: bool, **focus: str | None) -> None:
    """Show an effect by day of enrolment, and by days since."""
    from allocator.cli.views.days import days_view
    from allocator.cli.views.screen import console

    found = client.days(key, phase=phase, **focus)
    if as_json:
        print_json(found)
    else:
        console().print(days_view(found))


commands = [days]
