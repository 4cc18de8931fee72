"""`allocator report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client


@click.command()
@click.argument("key")
@click.option(
    "-o", "--output", "--html", type=click.Path(dir_okay=False, path_type=Path), help="[default: KEY.html]"
)
@click.option("--metric", help="The metric that the report opens on.  [default: the primary one]")
@click.option("--baseline", help="The variant to compare with.  [default: the control]")
@click.option("--variant", help="The variant that the report opens on.  [default: the leader]")
@with_client
def report(client: Client, key: str, output: Path | None, **focus: str | None) -> None:
    """Save an experiment's results as one HTML file, to share."""
    from allocator.cli.text import printable

    page = client.report(key, **focus)
    output = output or Path(f"{key}.html")
    output.write_text(page, "utf-8")
    click.echo(printable(f"Saved {output}"))


commands = [report]
