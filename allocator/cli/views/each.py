"""The analyses of `--each`, as a terminal shows them."""

from rich.console import Group, RenderableType

from allocator.cli.views.screen import TONE_STYLES, console, plain, table
from allocator.model.each import EachFindings
from allocator.present import each, numbers

MOST_ROWS, MOST_FAILURES = 50, 10


def show_each(found: EachFindings) -> None:
    every = each.rows(found)
    rows = table(plain(", ".join(found.each)), *each.HEADINGS, left=(0, 1, 7, 8))
    for *cells, result, verdict in every[:MOST_ROWS]:
        rows.add_row(*map(plain, cells), plain(result.text, TONE_STYLES[result.tone]), plain(verdict))
    title = plain(f"{found.source}: {numbers.plural(len(found.groups), 'group')}", "bold")
    parts: list[RenderableType] = [title, *map(plain, each.summary(found)), "", rows]
    if len(every) > MOST_ROWS:
        parts += [
            "",
            plain(
                f"These have the {MOST_ROWS} smallest p-values. --json and --html have all {len(every):,}.",
                "dim",
            ),
        ]
    console().print(Group(*parts, *map(plain, each.failures(found)[:MOST_FAILURES])))
