"""The journal's own rows, as they were received: no metric, window or exclusion applies."""

from collections.abc import Sequence
from typing import Any

from allocator.journal.reader import Journal
from allocator.model.export import ID_PREFIX, NOT_TEXT, JournalQuery, JournalTable
from allocator.model.run import Run

# DuckDB's \W knows only ASCII, and would take every other letter for a sign.
_NOT_TEXT = "(?i)^(?:" + NOT_TEXT.pattern.replace(r"[\W\d]", r"[^\pL_]") + ")"


def _hash(column: str, prefix: str) -> str:
    return f"'{prefix}' || printf('%016x', {column})"


def _time(column: str, *, as_text: bool) -> str:
    moment = f"epoch_ms({column})"
    return f"strftime({moment}, '%Y-%m-%dT%H:%M:%S.%gZ')" if as_text else f"{moment}::TIMESTAMPTZ"


def _select(table: JournalTable, *, for_spreadsheets: bool) -> str:
    def text(column: str) -> str:
        return (
            f"if(regexp_matches({column}, $not_text), '''' || {column}, {column})"
            if for_spreadsheets
            else column
        )

    def time(column: str) -> str:
        return _time(column, as_text=for_spreadsheets)

    def mapping(column: str) -> str:
        """JSON begins with a brace, which no spreadsheet takes for a formula."""
        return f"to_json({column})" if for_spreadsheets else column

    subject, source = _hash("subject", ID_PREFIX), text("printf('%04x', source)")
    columns = {
        "enrolments": {
            "experiment": text("runs.key"),
            "phase": "runs.phase",
            "subject": subject,
            "variant": text("runs.variants[variant + 1]"),
            "enrolled_at": time("(time - coalesce(age, 0))"),
            "epoch": "epoch",
            "attributes": "attributes",
            "covariates": mapping("covariates"),
            "source": source,
        },
        "events": {
            "event": text("event"),
            "subject": subject,
            "timestamp": time("time"),
            "received_at": time("received"),
            "value": "value",
            "id": _hash("id", "e_"),
            "refund_of": _hash("refund_of", "e_"),
            "experiment": text("experiment"),
            "properties": mapping("properties"),
            "source": source,
        },
        "links": {
            "subject": subject,
            "same_as": _hash("other", ID_PREFIX),
            "linked_at": time("nullif(time, 0)"),
        },
    }[table]
    return ", ".join(f'{expression} AS "{name}"' for name, expression in columns.items())


def write_table(journal: Journal, table: JournalTable, query: JournalQuery, runs: Sequence[Run]) -> None:
    """To standard output, in the order of arrival. `runs` are those whose enrolments are wanted."""
    database, csv = journal.database, query.format == "csv"
    database.execute("SET TimeZone = 'UTC'")
    database.execute(
        "CREATE TABLE runs(id VARCHAR, key VARCHAR, phase INTEGER, variants VARCHAR[], first INTEGER)"
    )
    if runs:
        described = [
            (run.id, run.key, run.phase, run.experiment.variant_keys, run.first_epoch) for run in runs
        ]
        database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?)", described)

    rows, conditions = f"{table} AS found", ["true"]
    bound: dict[str, Any] = {"not_text": _NOT_TEXT} if csv and table != "links" else {}
    if table == "enrolments":
        rows += " JOIN runs ON run = runs.id AND epoch >= runs.first"
    for name, test, moment in (("start", ">=", query.start), ("end", "<", query.end)):
        if moment:
            conditions.append(f"found.time {test} ${name}")
            bound[name] = round(1000 * moment.timestamp())
    if query.event:
        conditions.append("found.event = $event")
        bound["event"] = query.event
    options = "FORMAT csv, HEADER" if csv else "FORMAT parquet, COMPRESSION zstd"
    database.execute(
        f"COPY (SELECT {_select(table, for_spreadsheets=csv)} FROM {rows} WHERE {' AND '.join(conditions)} "
        f"ORDER BY arrival) TO '/dev/stdout' ({options})",
        bound,
    )
