"""A file's columns, and the command that is likeliest to analyse it."""

from allocator.cli.views.screen import console, plain, table
from allocator.offline.preview.proposal import Preview

WIDEST = 28  # characters of an example


def show_preview(preview: Preview) -> None:
    rows = table("Column", "Holds", "Different", "Empty", "Commonest", left=(0, 1, 4))
    for one in preview.columns:
        examples = ", ".join(text[:WIDEST] + "…" * (len(text) > WIDEST) for text in one.examples)
        rows.add_row(plain(one.name), one.holds, f"{one.distinct:,}", f"{one.empty:,}", plain(examples))
    out = console()
    out.print(f"{preview.rows:,} rows", "", rows, "", sep="\n")
    if preview.command:
        out.print("The likeliest command:\n")
        out.print(plain(f"  {preview.command}", "bold"), "", sep="\n", soft_wrap=True)  # on one line, to copy
    else:
        out.print("No command fits for sure. Give --variant and --metric.")
    for note in preview.notes:
        out.print(plain(note, "dim"))
