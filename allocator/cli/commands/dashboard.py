"""`allocator dashboard`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client


@click.command()
@click.option("--open", "launch", is_flag=True, help="Also open it in the browser.")
@with_client
def dashboard(client: Client, launch: bool) -> None:
    """Print a sign-in link to the dashboard. It works once, within 15 minutes."""
    from allocator.client.sign_in import sign_in_link

    link = sign_in_link(client)
    click.echo(link)
    if launch:
        click.launch(link)


commands = [dashboard]
