"""Terminal output: tables, and a display that is redrawn in place."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from allocator.cli.output import printable
from allocator.present import numbers

BAR_WIDTH = 12

TONE_STYLES = {"plain": "", "accent": "cyan", "good": "green", "warn": "yellow", "bad": "red"}


def console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A file or pipe has no edge to wrap at.
    width = None if sys.stdout.isatty() else 200
    return Console(markup=False, emoji=False, highlight=False, width=width)


def plain(text: str, style: str = "") -> Text:
    """Users' text, with neither markup nor control characters."""
    return Text(printable(text), style)


def share_bar(weight: float) -> Text:
    full = round(BAR_WIDTH * weight)
    return Text.assemble(
        f"{numbers.share(weight):>6} ", ("█" * full, "cyan"), ("·" * (BAR_WIDTH - full), "dim")
    )


def table(*headings: str | Text, left: tuple[int, ...] = (0,)) -> Table:
    """The columns not in `left` are figures. A narrow terminal folds a cell: a cut number would mislead."""
    columns = (
        Column(heading, justify="left" if index in left else "right", overflow="fold")
        for index, heading in enumerate(headings)
    )
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


@contextmanager
def display(out: Console) -> Iterator[Callable[[RenderableType], None]]:
    """Gives a function that shows a view: in place on a terminal, else below the last one."""
    if not out.is_terminal or out.is_dumb_terminal:
        yield lambda view: out.print(view, "")
        return
    with Live(console=out, auto_refresh=False) as live:
        yield lambda view: live.update(view, refresh=True)
