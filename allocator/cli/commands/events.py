"""`allocator events`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from allocator.cli.output import json_option, print_json
from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client


@click.command()
@click.argument("key", required=False)
@click.option("--event", metavar="NAME", help="Only the events of this name.")
@json_option
@with_client
def events(client: Client, key: str | None, event: str | None, as_json: bool) -> None:
    """Show an experiment's latest events, and if each counted.

    With no experiment, it lists the events' names.
    """
    from allocator.cli.views.events import arrivals_view, seen_view
    from allocator.cli.views.screen import console

    if as_json:
        print_json(client.arrivals(key, event=event) if key else client.seen_events(event=event))
    elif key:
        console().print(arrivals_view(client.arrivals(key, event=event)))
    else:
        console().print(seen_view(client.seen_events(event=event)))


commands = [events]
