"""Commands that change an experiment."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from allocator.cli.output import printable
from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@with_client
def apply(client: Client, file: Path) -> None:
    """Create or update an experiment from a TOML or JSON file.

    Its key is the file's `key`, else the file's name without the extension.
    """
    from allocator.cli.experiment_file import read_experiment

    key, experiment = read_experiment(file)
    click.echo(f"{'Created' if client.put_experiment(key, experiment) else 'Updated'} {key}.")


@click.command()
@click.argument("key")
@with_client
def pause(client: Client, key: str) -> None:
    """Enrol nobody new in an experiment."""
    client.pause(key)
    click.echo(f"Paused {key}. Those enrolled keep their variant, and their events still count.")


@click.command()
@click.argument("key")
@with_client
def resume(client: Client, key: str) -> None:
    """Enrol new subjects in a paused experiment."""
    client.resume(key)
    click.echo(f"Resumed {key}.")


@click.command()
@click.argument("key")
@click.option("--winner", metavar="VARIANT", help="The variant to serve from now on.  [default: the control]")
@with_client
def stop(client: Client, key: str, winner: str | None) -> None:
    """End an experiment for good, and serve one variant."""
    stopped = client.stop(key, winner)
    click.echo(f"Stopped {key}. It now serves {printable(stopped.winner or stopped.variants[0].key)}.")


@click.command()
@click.argument("key")
@with_client
def archive(client: Client, key: str) -> None:
    """Free a stopped experiment's per-subject data; keep its results."""
    client.archive(key)
    click.echo(f"Archived {key}.")


@click.command()
@click.argument("key")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Only a terminal is ever asked.")
@with_client
def delete(client: Client, key: str, yes: bool) -> None:
    """Remove an experiment with all its results."""
    if not yes and sys.stdin.isatty():
        subjects = client.status(key).subjects
        click.confirm(f"Delete {key} and the results of its {subjects:,} subjects?", abort=True)
    client.delete(key)
    click.echo(f"Deleted {key}.")


commands = [apply, pause, resume, stop, archive, delete]
