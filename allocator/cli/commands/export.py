"""`allocator export`, `allocator export-journal` and `allocator report`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from allocator.cli.output import moment, phase_option, printable, progress_bar
from allocator.cli.remote import with_client

if TYPE_CHECKING:
    from allocator import Client
    from allocator.model.export import Format, JournalTable


def _stem(key: str, phase: int | None) -> str:
    return key if phase is None else f"{key}-phase-{phase}"


@click.command()
@click.argument("key")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: KEY.csv]")
@click.option("--format", type=click.Choice(["csv", "parquet"]), help="[default: by the file's name]")
@phase_option
@with_client
def export(client: Client, key: str, output: Path | None, format: Format | None, phase: int | None) -> None:
    """Save one row a subject, and a sidecar for `analyze`."""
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


@click.command("export-journal")
@click.argument("table", type=click.Choice(["enrolments", "events", "links"]))
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv or .parquet.  [default: TABLE.csv]",
)
@click.option("--experiment", metavar="KEY", help="Only this experiment's enrolments.")
@click.option("--event", metavar="NAME", help="Only the events of this name.")
@click.option("--from", "start", type=moment, metavar="TIME", help="Only from this time, such as 2027-01-05.")
@click.option("--to", "end", type=moment, metavar="TIME", help="Only before this time. Without a zone, UTC.")
@with_client
def export_journal(client: Client, table: JournalTable, output: Path | None, **only: Any) -> None:
    """Save the journal's enrolments, events or links."""
    from rich.progress import FileSizeColumn, SpinnerColumn

    with progress_bar(SpinnerColumn(), "Exporting", FileSizeColumn()) as shown:
        task = shown.add_task("", total=None)
        saved = client.export_journal(
            table, output or f"{table}.csv", progress=lambda size: shown.advance(task, size), **only
        )
    click.echo(printable(f"Saved {saved}"))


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


commands = [export, export_journal, report]
