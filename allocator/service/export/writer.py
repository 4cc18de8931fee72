"""The export's process. It reads an `ExportOrder` from standard input, and writes the file to its output.

It fails with the cause on standard error, as the status of an HTTP answer and then the message.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from typing import Any, BinaryIO

from msgspec import Struct, json

from allocator.model.errors import AllocatorError, Conflict
from allocator.model.export import (
    EXPORTED_AT,
    ID_PREFIX,
    Columns,
    Format,
    JournalQuery,
    JournalTable,
    escaped,
)
from allocator.model.run import Epoch, Run
from allocator.model.segments import SegmentValue
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.export.sources import VALUES, RecordAdapter, adapter_for
from allocator.service.recounts.waiting import drained_until
from allocator.store.codec import Record, RunCodec, milliseconds
from allocator.store.redis import topology
from allocator.store.redis.url import Address
from allocator.store.store import Store

CACHE_SIZE = 65_536  # formatted pieces of a line, which many subjects share


class ExportOrder(Struct):
    redis_url: str
    key: str  # or the name of an earlier phase
    format: Format
    # The node in the URL may have died, so the process starts from the nodes that its worker knows of.
    known_addresses: dict[str, list[Address]]
    journal: tuple[JournalTable, JournalQuery] | None = None  # in place of an experiment's subjects


def exportable(run: Run) -> Run:
    if run.state == "archived":
        raise Conflict(
            f"{run.key!r} is archived, so its subjects are gone and cannot be exported: "
            "its status and its report remain"
        )
    return run


@lru_cache(CACHE_SIZE)
def _minute(minutes: int) -> str:
    return f"{datetime.fromtimestamp(60 * minutes, UTC):%Y-%m-%dT%H:%M}"


def _time(seconds: float) -> str:
    minutes, rest = divmod(milliseconds(seconds), 60_000)
    return f"{_minute(minutes)}:{rest / 1000:06.3f}Z"


def _number(value: float | None) -> str:
    return "" if value is None else repr(value).removesuffix(".0")


class CsvRows:
    """`run` and `epochs` must be kept up to date: a record may name an epoch or a segment that is new."""

    def __init__(
        self, run: Run, adapter: RecordAdapter, exported_at: float, *, for_spreadsheets: bool
    ) -> None:
        self.run, self.columns = run, Columns(run.experiment)
        self.epochs: list[Epoch] = []
        self._adapter = adapter
        self._for_spreadsheets, self._exported_at = for_spreadsheets, _time(exported_at)
        self._metrics = [
            (number, metric, adapter.since[metric.key])
            for number, metric in enumerate(run.experiment.metrics, 1)
            if not metric.kind.has_parts
        ]
        self._place = lru_cache(CACHE_SIZE)(self._describe_place)

    def header(self) -> bytes:
        segments = [text for value in self._segment_values().values() for text in value if text]
        plain = all(map(str.isascii, [*self.run.experiment.variant_keys, *segments]))
        # Excel reads a file as UTF-8 only after a byte-order mark, which some programs would trip over.
        return f"{','.join(self.columns.names)}\n".encode("utf-8" if plain else "utf-8-sig")

    def _segment_values(self) -> dict[int, SegmentValue]:
        return {
            code: value for value, code in self.run.segment_codes().items()
        } | self._adapter.segment_values

    def lines(self, records: Sequence[Record]) -> bytes:
        lines = []
        for subject, epoch, variant, group, segments, enrolled, state in self._adapter.of(records):
            before, after, without_state = self._place(epoch, variant, group, segments)
            measured = self._measured(epoch, state) if state else without_state
            lines.append(f"{ID_PREFIX}{subject.hex()},{before},{_time(enrolled)},{after},{measured}\n")
        return "".join(lines).encode()

    def _text(self, text: str | None) -> str:
        text = escaped(text or "") if self._for_spreadsheets else text or ""
        return text if text.isalnum() or not text else '"' + text.replace('"', '""') + '"'

    def _describe_place(self, number: int, variant: int, group: int, codes: bytes) -> tuple[str, str, str]:
        epoch = self.epochs[number]
        values = {code: segment.value for code, segment in self._segment_values().items()}
        probability = epoch.group_weights.get(group, epoch.weights)[variant]
        cells = [str(number), _number(probability), *(self._text(values[code]) for code in codes)]
        key = self.run.experiment.variants[variant].key
        return self._text(key), ",".join(cells), self._measured(number, {})

    def _measured(self, epoch: int, state: dict[int, Any]) -> str:
        cells = []
        for number, metric, since in self._metrics:
            total, cap = state.get(number, 0), inf if metric.kind.per_event else metric.cap or inf
            own = [_number(max(-cap, min(cap, total)))]
            if metric.kind.adds_values:
                own.append("1" if number in state else "0")
            if cap < inf:
                own.append(_number(total))
            cells += own if epoch >= since else [""] * len(own)
            cells.append(_number(state.get(-number)))
            if metric.kind.per_event:
                cells.append(" ".join(map(_number, state.get(VALUES + number, ()))))
        return f"{','.join(cells)},{self._exported_at}"


async def _lines(cache: ExperimentCache, rows: CsvRows) -> AsyncIterator[bytes]:
    first, store, codec = rows.run, cache.store, RunCodec(rows.run)
    async for records in store.subjects.scan(codec):
        # Buckets are freed only after the run says so. If it is still whole now, so was the slice.
        await cache.refresh()
        run = rows.run = exportable(cache.readable(first.name).run)
        if (run.id, run.first_epoch) != (first.id, first.first_epoch):
            raise Conflict(f"{run.key!r} was replaced during the export")
        if len(run.experiment.variants) != codec.cells.blocks[0].variants:
            raise Conflict(f"{run.key!r} got another variant during the export: export it again")
        if len(rows.epochs) <= run.epoch.number:
            rows.epochs += await store.experiments.epochs(run.id, len(rows.epochs), run.epoch.number)
        yield rows.lines(records)


def _types(run: Run, columns: Columns) -> dict[str, str]:
    types = dict.fromkeys(columns.names, "DOUBLE")
    types |= dict.fromkeys(["subject", "variant", *columns.segments], "VARCHAR")
    types |= {"enrolled_at": "TIMESTAMPTZ", EXPORTED_AT: "TIMESTAMPTZ", "epoch": "INTEGER"}
    for key, names in columns.metrics.items():
        if run.experiment.metric(key).kind.once:
            types[names.outcome] = "INTEGER"
        if names.converted:
            types[names.converted] = "INTEGER"
        if names.values:
            types[names.values] = "VARCHAR"
    return types


@contextmanager
def _ending_on_failure() -> Iterator[None]:
    """At once: a pipe that was closed in good order would let DuckDB finish a short file."""
    try:
        yield
    except BaseException as error:
        known = isinstance(error, AllocatorError)
        with suppress(OSError):
            os.write(2, f"{getattr(error, 'status', 500)} {error if known else repr(error)}".encode())
        os._exit(1)


@contextmanager
def _as_parquet(types: dict[str, str]) -> Iterator[BinaryIO]:
    """Lines that are written here leave as Parquet, a row group at a time."""
    import duckdb

    reading, writing = os.pipe()

    def convert() -> None:
        with _ending_on_failure(), duckdb.connect(config={"threads": 1, "temp_directory": ""}) as database:
            database.execute("SET enable_progress_bar = false")
            database.execute(
                "COPY (FROM read_csv(?, columns = ?, header = false, auto_detect = false, "
                r"new_line = '\n', buffer_size = 4000000, max_line_size = 4000000)) "
                "TO '/dev/stdout' (FORMAT parquet, COMPRESSION zstd)",
                [f"/dev/fd/{reading}", types],
            )

    converter = threading.Thread(target=convert)
    converter.start()
    with open(writing, "wb") as pipe, _ending_on_failure():
        yield pipe
    converter.join()


async def _write_journal(cache: ExperimentCache, table: JournalTable, query: JournalQuery) -> None:
    from allocator.service.export.journal_tables import write_table
    from allocator.service.recounts.job import opened

    until = await drained_until(cache, cache.now())
    runs = [one.run for one in cache.stored.values() if query.experiment in (None, one.run.key)]
    with opened(cache.installation.journal, until) as journal:
        write_table(journal, table, query, runs if table == "enrolments" else [])


async def _write(order: ExportOrder) -> None:
    topology.known_addresses.update(order.known_addresses)
    cache = ExperimentCache(Store(order.redis_url))
    await cache.refresh()
    if order.journal:
        await _write_journal(cache, *order.journal)
    else:
        await _write_subjects(cache, order)
    await cache.store.redis.close()


async def _write_subjects(cache: ExperimentCache, order: ExportOrder) -> None:
    run, now = exportable(cache.readable(order.key).run), cache.now()
    rows = CsvRows(run, await adapter_for(cache, run, now), now, for_spreadsheets=order.format == "csv")
    with sys.stdout.buffer if order.format == "csv" else _as_parquet(_types(run, rows.columns)) as out:
        if order.format == "csv":
            out.write(rows.header())
        async for lines in _lines(cache, rows):
            out.write(lines)


if __name__ == "__main__":
    os.nice(10)
    with _ending_on_failure():
        asyncio.run(_write(json.decode(sys.stdin.buffer.read(), type=ExportOrder)))
