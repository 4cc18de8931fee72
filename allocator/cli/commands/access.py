"""`allocator tokens` and `allocator dashboard`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Write one JSON document.")
@with_client
def tokens(client: Client, as_json: bool) -> None:
    """Print the admin and server tokens, and the webhook secret."""
    import shlex

    import msgspec

    found = client.tokens()
    if as_json:
        click.echo(msgspec.json.encode(found))
        return
    click.echo(f"ALLOCATOR_ADMIN_TOKEN={shlex.quote(found.admin)}")
    click.echo(f"ALLOCATOR_SERVER_TOKEN={shlex.quote(found.server)}")
    click.echo(f"ALLOCATOR_WEBHOOK_SECRET={shlex.quote(found.webhook_secret)}")


@click.command()
@click.option("--open", "launch", is_flag=True, help="Also open it in the browser.")
@with_client
def dashboard(client: Client, launch: bool) -> None:
    """Print a sign-in link to the dashboard. It works once, within 15 minutes."""
    from allocator.client.clients import sign_in_link

    link = sign_in_link(client)
    click.echo(link)
    if launch:
        click.launch(link)


commands = [tokens, dashboard]
