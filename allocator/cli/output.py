"""What the commands write: users' text made safe for a terminal, JSON, and progress."""

import re
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

json_option = click.option("--json", "as_json", is_flag=True, help="Write one JSON document.")

# Control characters, line separators, surrogates, and the marks that reorder the rest of a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: " " if found[0] in "\t\r\n" else ascii(found[0])[1:-1], text)


def print_json(document: object) -> None:
    from msgspec import json

    click.echo(json.format(json.encode(document)))


def progress_bar(*columns: "ProgressColumn | str") -> "Progress":
    """On standard error, and only if that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
