"""`allocator export` and `allocator report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from allocator.cli.output import phase_option, printable, progress_bar
from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client
    from allocator.model.export import Format


def _stem(key: str, phase: int | None) -> str:
    return key if phase is None else f"{key}-phase-{phase}"


@click.command()
@click.argument("key")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: KEY.csv]")
@click.option("--format", type=click.Choice(["csv", "parquet"]), help="[default: by the file's name]")
@phase_option
@with_client
def export(client: Client, key: str, output: Path | None, format: Format | None, phase: int | None) -> None:
    """Save one row a subject, and the sidecar that `analyze` needs."""
    import shlex

    from rich.progress import FileSizeColumn, SpinnerColumn

    output = output or Path(f"{_stem(key, phase)}.{format or 'csv'}")
    with progress_bar(SpinnerColumn(), "Exporting", FileSizeColumn()) as shown:
        task = shown.add_task("", total=None)
        sidecar = client.export(
            key, output, format=format, phase=phase, progress=lambda size: shown.advance(task, size)
        )
    command = shlex.join(["allocator", "analyze", str(output), "--experiment", str(sidecar)])
    click.echo(printable(f"Saved {output} and {sidecar}. To analyse them:"))
    click.echo(printable(f"  {command}"))


@click.command()
@click.argument("key")
@click.option(
    "-o", "--output", "--html", type=click.Path(dir_okay=False, path_type=Path), help="[default: KEY.html]"
)
@click.option("--metric", help="The metric that the report opens on.  [default: the primary one]")
@click.option("--baseline", help="The variant to compare with.  [default: the control]")
@click.option("--variant", help="The variant that the report opens on.  [default: the leader]")
@phase_option
@with_client
def report(client: Client, key: str, output: Path | None, phase: int | None, **focus: str | None) -> None:
    """Save an experiment's results as one HTML file, to share."""
    page = client.report(key, phase=phase, **focus)
    output = output or Path(f"{_stem(key, phase)}.html")
    output.write_text(page, "utf-8")
    click.echo(printable(f"Saved {output}"))


commands = [export, report]
