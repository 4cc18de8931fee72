"""The options that a table's columns suggest, the likeliest first.

Names are only hints here, and the user sees the command before it runs.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import log
from typing import Any

import numpy as np

from allocator.offline.files.loading import words
from allocator.offline.preview.columns import COMMONEST, Column

Options = dict[str, Any]

VARIANT = "variant variation variante group groupe gruppe grupo arm treatment version bucket condition cell"
ARMS = "control ctrl treatment test baseline original variant experiment exposed holdout a b old new"
TRIALS = "visitor user impression session recipient trial subject n count sent size participant view"
OUTCOME = (
    "conversion converted convert purchase order signup bought paid success retention click clicked open"
)
AMOUNT = "revenue spend amount value price sale"
HEADINGS = {"visitors", "users", "impressions", "sessions", "recipients"}  # of rows, in a table on its side
TEST = "test experiment"
SUBJECT, EVENT = "id uid userid user visitor subject customer uuid", "event action"
ORDINAL = "id uid userid index day week month year hour date time timestamp rank column unnamed"
MEAN, SPREADS = (
    "mean avg average mittelwert moyenne media",
    {"variance": "variance var varianz varianza", "sd": "sd std stdev stddev deviation", "se": "se sem"},
)
RATE = "rate cr cvr ctr"
FAILURES = "not no non didn failure failed lost unconverted"  # a table of yes and no has no column of trials
MOST_METRICS = 3
# A column that a table of totals might count its subjects in has rows of at least so many, as a rule.
LEAST_TRIALS = 20
MOST_TOTALS = 500  # rows, beyond which only its name makes a column the trials


def guesses(columns: list[Column], rows: int, sources: int) -> Iterator[Options]:
    """`sources` is the number of files or sheets."""
    groups = [
        one for one in columns if 2 <= one.distinct <= COMMONEST and one.kind not in ("times", "numbers")
    ]
    groups = [one for one in groups if not HEADINGS.intersection(map(str.lower, one.commonest))]
    groups.sort(key=_likeness_to_variant, reverse=True)
    likely = [one for one in groups if _likeness_to_variant(one) > 1.5]
    yield from _side_by_side(columns, rows)
    for one in likely[:3]:
        yield from _with_variant(one, columns, rows)
    if sources > 1:
        yield from _shapes(columns, rows)
    else:
        yield from _one_column_each(columns)
    for one in groups[len(likely) :][:3]:
        yield from _with_variant(one, columns, rows)


def _likeness_to_variant(column: Column) -> float:
    """Randomisation gives a few names in equal shares."""
    sizes, named = list(column.commonest.values()), column.called(VARIANT)
    arms = any(word in ARMS.split() for value in column.commonest for word in words(value))
    even = min(sizes) > 0.9 * max(sizes) and (column.kind == "text" or min(sizes) > 1)
    score = (
        4 * named + 3 * arms + even + 2 * (column.kind == "text") - 2 * column.called(f"{EVENT} {ORDINAL}")
    )
    dates = sum(bool(re.match(r"\d+[-/.]\d+[-/.]\d", value)) for value in column.commonest)  # and a "Total"
    return score - 4 * (dates > len(sizes) / 2) - log(column.distinct) / 4


def _with_variant(variant: Column, columns: list[Column], rows: int) -> Iterator[Options]:
    others = [one for one in columns if one is not variant]
    shapes = (shape for shape in _shapes(others, rows) if "trials" in shape or variant.distinct < rows)
    return ({"variant": variant.name} | shape for shape in shapes)


def _side_by_side(columns: list[Column], rows: int) -> Iterator[Options]:
    """Each variant has its own columns, such as orders_A and orders_B."""
    figures = _figures(columns)
    for end in (-1, 0):
        groups: dict[str, list[Column]] = {}
        for one in figures:
            if len(parts := words(one.name)) > 1:
                group = parts.pop(end)
                groups.setdefault(group, []).append(replace(one, name="_".join(parts)))
        stems = [sorted(one.name for one in own) for own in groups.values()]
        names = [name for name, own in zip(groups, stems, strict=True) if stems.count(own) > 1]
        if any(name in (*ARMS.split(), "c") for name in names):
            apart = [one.name for one in columns if one.called(f"{TEST} variant metric") and one.called("id")]
            options = {"variant_columns": ",".join(names), "each": apart}
            yield from (options | shape for shape in _shapes(groups[names[0]], rows))


def _one_column_each(columns: list[Column]) -> Iterator[Options]:
    figures = _figures(columns)
    if len(figures) > 1 and all(one.kind != "text" or one.distinct > COMMONEST for one in columns):
        arms = [one for one in figures if one.called(ARMS)]
        alike = len(figures) == len(columns) and len({one.kind == "yes or no" for one in figures}) == 1
        if len(arms) > 1 or alike:
            chosen = sorted(arms if len(arms) > 1 else figures, key=lambda one: not one.called("control"))
            yield {"variant_columns": ",".join(one.name for one in chosen), "metric": ["outcome"]}


def _figures(columns: list[Column]) -> list[Column]:
    numeric = ("yes or no", "whole numbers", "numbers")
    return [one for one in columns if one.kind in numeric and not _is_ordinal(one)]


def _is_ordinal(column: Column) -> bool:
    return column.called(ORDINAL) and not column.called(OUTCOME) and column.kind != "yes or no"


def _shapes(columns: list[Column], rows: int) -> Iterator[Options]:
    tests = (one for one in columns if one.called(TEST) and 1 < one.distinct <= rows / 2)
    each = next(({"each": [one.name]} for one in tests if one.kind == "text" or one.called("id")), {})
    ids = (one for one in columns if one.called(SUBJECT) and one.name not in each.get("each", ()))
    subject = next((one for one in ids if one.kind == "text" or one.called("id uid userid")), None)
    subject = subject if subject and subject.distinct > min(COMMONEST, rows / 4) else None
    figures = [one for one in _figures(columns) if one is not subject]
    for shape in (*_of_totals(columns, figures, rows, subject), *_of_rows(columns, figures, rows, subject)):
        yield shape | each


def _of_totals(
    columns: list[Column], figures: list[Column], rows: int, subject: Column | None
) -> Iterator[Options]:
    counts = [one for one in figures if one.kind == "whole numbers"]
    large = [one for one in counts if np.nanmedian(one.values) >= LEAST_TRIALS and not one.called(AMOUNT)]
    trials = max(large, key=lambda one: (one.called(TRIALS), np.nansum(one.values)), default=None)
    mean = next((one for one in figures if one.called(MEAN)), None)
    spread = next(
        ((name, one) for name, hint in SPREADS.items() for one in figures if one.called(hint)), None
    )
    if mean and spread and (trials := trials or next((one for one in counts if one.called(TRIALS)), None)):
        metric = f"outcome,mean={mean.name},{spread[0]}={spread[1].name}"
        yield {"trials": trials.name, "metric": [metric]} | _reading([mean], "drop")
    flags = any(one.kind == "yes or no" and one.distinct > 1 for one in figures)
    if subject or not trials or not (trials.called(TRIALS) or (rows <= MOST_TOTALS and not flags)):
        return
    if trials.called(FAILURES) and not trials.called(TRIALS):
        return
    within = [one for one in counts if one is not trials and not (one.values > trials.values).any()]
    if metrics := _ranked([one for one in within if not one.called(AMOUNT)]):
        yield {"trials": trials.name, "metric": [one.name for one in metrics]} | _reading(
            [trials, *metrics], "drop"
        )
    for one in figures:
        if one.kind == "numbers" and (one.called(RATE) or "%" in next(iter(one.commonest))):
            yield {"trials": trials.name, "metric": [f"outcome,rate={one.name}"]} | _reading([one], "drop")
    for one in columns:  # a table of frequencies
        if one.kind in ("text", "yes or no") and one.distinct < rows and len(counts) == 1:
            ranked = sorted(
                one.commonest, key=lambda value: not {*words(value)} & {*OUTCOME.split(), "1", "yes", "true"}
            )
            yield {"trials": trials.name, "event": one.name, "metric": ranked[:1]}


def _of_rows(
    columns: list[Column], figures: list[Column], rows: int, subject: Column | None
) -> Iterator[Options]:
    who: Options = {"subject": subject.name} if subject else {}
    time = next((one for one in columns if one.kind == "times" and len(one.values)), None)
    who |= {"time": time.name} if time and subject and subject.distinct < rows else {}
    labels = [one for one in columns if one.kind == "text" and 1 < one.distinct <= COMMONEST]
    for one in labels:
        if one.called(EVENT):
            yield who | {"event": one.name, "metric": [*one.commonest][-1:]}
    marks = [one for one in columns if one.kind == "times" and one.empty]
    if metrics := _ranked([one for one in figures if one.distinct > 1 or one.empty] + marks):
        names = [one.name + ":value" * (one.kind in ("numbers", "whole numbers")) for one in metrics]
        for some in (names, names[:1]):
            yield who | {"metric": some} | _reading([one for one in metrics if one not in marks], "zero")
    for one in labels:
        yield who | {"event": one.name, "metric": [*one.commonest][-1:]}


def _ranked(metrics: list[Column]) -> list[Column]:
    """Outcomes have names like these. Where none has, they tend to be yes or no, and to come last."""
    named = [one for hint in (*OUTCOME.split(), AMOUNT) for one in metrics if one.called(hint)]
    ranked = named or [one for one in metrics if one.kind == "yes or no"][-2:] or metrics[-1:]
    return list(dict.fromkeys(ranked))[:MOST_METRICS]


def _reading(metrics: list[Column], empty: str) -> Options:
    options = {"empty": empty} if any(one.empty for one in metrics) else {}
    marks = [one.decimal for one in metrics if one.decimal]
    return options | ({"decimal": marks[0]} if marks else {})
