"""The first guess that the table bears out, as a command that runs as printed."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path

from msgspec import Struct

from allocator.model.errors import Invalid
from allocator.offline.analysis import analyze
from allocator.offline.files.loading import SOURCE, Wanted
from allocator.offline.files.sources import found_in, read
from allocator.offline.files.table import Question, folded
from allocator.offline.preview.columns import Kind, column
from allocator.offline.preview.guesses import Options, guesses

ALONE = "If this file is of one variant, give the other variants' files with it."
EXAMPLES = 4
MOST_GUESSES, MOST_QUESTIONS = 8, 5
GROUPS_TRIED = 100  # of --each
REPEATED = ("where", "each")
FEW_ROWS = 20  # if so few look like totals, any other reading of them that runs is nonsense


class Described(Struct):
    name: str
    holds: Kind
    distinct: int
    empty: int
    examples: list[str]


class Preview(Struct):
    rows: int
    columns: list[Described]
    command: str | None
    notes: list[str]  # the questions that the command answers, or why there is no command


class _ReadWell(Exception):
    pass


def preview(paths: Sequence[Path], sheet: Sequence[str] = (), encoding: str = "utf-8") -> Preview:
    everything = Wanted([], others=True)
    with found_in(paths, everything, sheet, encoding) as (database, sheets):
        # A workbook may also have notes and summaries: the data is the header that most sheets share.
        headers = [frozenset(map(folded, one.layout.header)) for one in sheets]
        header = max(headers, key=lambda one: (headers.count(one), len(one)))
        chosen = [one for one, own in zip(sheets, headers, strict=True) if own == header or not one.tab]
        table = read(database, chosen, everything)
        columns = [column(table, name) for name in table.fields if name != SOURCE]

    reading: Options = {"sheet": list(sheet or dict.fromkeys(one.tab for one in chosen if one.tab))}
    reading |= {"encoding": encoding} if encoding != "utf-8" else {}
    described = [
        Described(one.name, one.kind, one.distinct, one.empty, [*one.commonest][:EXAMPLES]) for one in columns
    ]
    failures: list[str] = []
    for guess in islice(guesses(columns, table.rows, len(chosen)), MOST_GUESSES):
        try:
            options, notes = _answered(paths, guess | reading)
        except Invalid as error:
            failures.append(f"The likeliest is `{_command(paths, guess | reading)}`, but {error}.")
            if {"variant", "trials"} <= guess.keys() and table.rows <= FEW_ROWS:
                break
        else:
            return Preview(table.rows, described, _command(paths, options), notes)
    return Preview(table.rows, described, None, failures[:1] or [ALONE] * (len(chosen) == 1))


def _answered(paths: Sequence[Path], options: Options) -> tuple[Options, list[str]]:
    """With the likeliest answer to each question that the table raises."""
    notes: list[str] = []
    while True:
        try:
            _try(paths, options)
        except Question as question:
            if not question.likeliest or len(notes) == MOST_QUESTIONS:
                raise
            for name, answer in question.likeliest.items():
                options = options | {name: [*options.get(name, ()), answer] if name in REPEATED else answer}
            notes.append(f"Check {shlex.join(_arguments(question.likeliest))}. Without it: {question}.")
        else:
            return options, notes


def _try(paths: Sequence[Path], options: Options) -> None:
    """Read the table as the command would, and stop before the tests."""
    groups = count()

    def progress(step: str, done: float) -> None:
        if step.startswith("Testing") or (options.get("each") and next(groups) > GROUPS_TRIED):
            raise _ReadWell

    with suppress(_ReadWell):
        analyze(paths, progress=progress, **options)


def _command(paths: Sequence[Path], options: Options) -> str:
    files = ("./" * str(path).startswith("-") + str(path) for path in paths)
    return shlex.join(["allocator", "analyze", *files, *_arguments(options)])


def _arguments(options: Options) -> Iterator[str]:
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            yield from ["--" + name.replace("_", "-"), *[value] * (value is not True)]
