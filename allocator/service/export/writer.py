"""The export's process. It reads an `Order` from standard input, and writes the file to standard output.

It fails with the cause on standard error, as the status of an HTTP answer and then the message.
"""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from msgspec import Struct, json

from allocator.model.errors import AllocatorError, Conflict
from allocator.model.export import EXPORTED_AT, Columns, Format
from allocator.model.run import Run
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.export.rows import CsvRows
from allocator.store.store import Store


class ExportOrder(Struct):
    redis_url: str
    key: str
    format: Format


def exportable(run: Run) -> Run:
    if run.state == "archived":
        raise Conflict(
            f"{run.key!r} is archived, so its subjects are gone and cannot be exported: "
            "its status and its report remain"
        )
    return run


async def _lines(cache: ExperimentCache, rows: CsvRows) -> AsyncIterator[bytes]:
    first, store = rows.run, cache.store
    async for records in store.subjects.scan(cache.runs[first.key].codec):
        # Buckets are freed only after the run says so. If it is still whole now, so was the slice.
        await cache.refresh()
        run = rows.run = exportable(cache.require(first.key).run)
        if (run.id, run.first_epoch) != (first.id, first.first_epoch):
            raise Conflict(f"{run.key!r} was replaced during the export")
        if len(rows.epochs) <= run.epoch.number:
            rows.epochs += await store.runs.epochs(run.id, len(rows.epochs), run.epoch.number)
        yield rows.lines(records)


def _types(run: Run, columns: Columns) -> dict[str, str]:
    types = dict.fromkeys(columns.names, "DOUBLE")
    types |= dict.fromkeys(["subject", "variant", *columns.segments], "VARCHAR")
    types |= {"enrolled_at": "TIMESTAMPTZ", EXPORTED_AT: "TIMESTAMPTZ", "epoch": "INTEGER"}
    for key, names in columns.metrics.items():
        if run.experiment.metric(key).type == "conversion":
            types[names.outcome] = "INTEGER"
        if names.converted:
            types[names.converted] = "INTEGER"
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
                r"new_line = '\n', buffer_size = 4000000)) "
                "TO '/dev/stdout' (FORMAT parquet, COMPRESSION zstd)",
                [f"/dev/fd/{reading}", types],
            )

    converter = threading.Thread(target=convert)
    converter.start()
    with open(writing, "wb") as pipe, _ending_on_failure():
        yield pipe
    converter.join()


async def _write(order: ExportOrder) -> None:
    cache = ExperimentCache(Store(order.redis_url))
    await cache.refresh()
    run = exportable(cache.require(order.key).run)
    rows = CsvRows(run, cache.now(), for_spreadsheets=order.format == "csv")
    with sys.stdout.buffer if order.format == "csv" else _as_parquet(_types(run, rows.columns)) as out:
        if order.format == "csv":
            out.write(rows.header())
        async for lines in _lines(cache, rows):
            out.write(lines)
    await cache.store.redis.close()


if __name__ == "__main__":
    os.nice(10)
    with _ending_on_failure():
        asyncio.run(_write(json.decode(sys.stdin.buffer.read(), type=ExportOrder)))
