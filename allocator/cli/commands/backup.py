"""`allocator backup` and `allocator restore`. They talk to Redis itself, with or without a server."""

from pathlib import Path

import click

from allocator.cli.commands.serve import DATA_DIR, JOURNAL, REDIS_MEMORY, REDIS_URL


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@DATA_DIR
@REDIS_URL
@JOURNAL
def backup(file: Path, data_dir: Path | None, redis_url: str | None, journal: str | None) -> None:
    """Save everything to FILE, while the server keeps serving.

    The file holds the tokens, so only you can read it.
    """
    from allocator.cli import backups

    click.echo(backups.back_up(file, data_dir, redis_url, journal))


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@DATA_DIR
@REDIS_URL
@REDIS_MEMORY
@JOURNAL
@click.option("--replace", is_flag=True, help="Delete the experiments that the store has, with their data.")
def restore(
    file: Path,
    data_dir: Path | None,
    redis_url: str | None,
    redis_memory: int | None,
    replace: bool,
    journal: str | None,
) -> None:
    """Fill a store from a backup.

    Servers on that store answer 503 meanwhile, and then use the backup's tokens.
    """
    from allocator.cli import backups

    click.echo(backups.restore(file, data_dir, redis_url, redis_memory, replace=replace, journal=journal))


commands = [backup, restore]
