"""Backup and restore, while servers go on serving.

A backup takes no lock. It is consistent by the order of its reads, each after all that can refer to it:
records (with their event ids), then links, then every definition at one moment, then the webhooks that
those have caused. Counters would be of yet another moment, so a restore counts the records again.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec import json, structs

from allocator.model.errors import Conflict, Invalid, NotFound
from allocator.model.run import Run
from allocator.model.stored_formats import FORMAT, too_new
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.startup import check_redis
from allocator.store.backup import dump
from allocator.store.backup import file as backup_file
from allocator.store.backup.file import Definition, End, Frame, Rows
from allocator.store.backup.load import Loader
from allocator.store.codec import RunCodec
from allocator.store.experiments import decode_run
from allocator.store.store import Store


class Contents(NamedTuple):
    definitions: dict[str, tuple[Run, Definition]]  # by the run's id
    subjects: int
    end: End


def contents_of(file: BinaryIO) -> Contents:
    """Reads all of the file, and refuses it unless it is whole."""
    found, records = [], Counter[str]()
    for frame in backup_file.frames(file):
        if isinstance(frame, Definition):
            found.append(frame)
        elif isinstance(frame, End):
            end = frame
        elif frame.kind == "records":
            records[frame.run] += len(frame.rows)
    runs = [decode_run(definition.run) for definition in found]
    definitions = {run.id: (run, definition) for run, definition in zip(runs, found, strict=True)}
    subjects = sum(records[run.id] for run, definition in definitions.values() if definition.has_subjects)
    return Contents(definitions, subjects, end)


async def _runs(cache: ExperimentCache) -> list[Run]:
    await cache.refresh()
    return [prepared.run for prepared in cache.stored.values()]


async def _save(store: Store, write: Callable[[Frame], None]) -> None:
    redis, cache = store.redis, ExperimentCache(store)
    before = await dump.read_state(redis)
    if not before:
        raise NotFound("this Redis holds no data of Allocator's")
    runs, began = await _runs(cache), cache.now()

    # A run that is created or redefined after this had no subjects when the backup began, or lost them all.
    progress = await store.shards.progress([run.id for run in runs])
    scanned = set()
    for run in runs:
        if run.state != "archived" and progress[run.id].subjects:
            scanned.add((run.id, run.first_epoch))
            async for rows in dump.subjects(redis, run):
                write(rows)
    if "linked" in await dump.read_state(redis):
        async for rows in dump.links(redis):
            write(rows)

    runs = await _runs(cache)
    if cache.installation.version != int(before["version"]):
        await store.shards.fence(cache.installation.version)  # a run just archived must have stopped counting
    for run in runs:
        async for rows in dump.run_details(redis, run):
            write(rows)
    summaries = await store.experiments.summaries([run.id for run in runs])
    async for rows in dump.outbox(redis):
        write(rows)

    surviving = {run.id for run in await _runs(cache)}
    for run, summary in zip(runs, summaries, strict=True):
        if run.id in surviving:
            has_subjects = run.state != "archived" and (run.id, run.first_epoch) in scanned
            write(Definition(json.encode(run), json.encode(summary), has_subjects))
    state = await dump.read_state(redis)
    if any(state.get(name) != before.get(name) for name in ("salt", "restored", "restoring")):
        raise Conflict("the store was emptied or restored during the backup")
    write(End(began, state))


async def back_up(store: Store, path: Path) -> Contents:
    with backup_file.writing(path) as write:
        await _save(store, write)
    with path.open("rb") as file:
        return contents_of(file)


async def restore(store: Store, file: BinaryIO, contents: Contents, *, replace: bool) -> dict[str, str]:
    """Returns the state that the store had before."""
    for node in await store.redis.describe():
        check_redis(node, allow_volatile=True)
    before = await dump.read_state(store.redis)
    if int(before.get("format", FORMAT)) > FORMAT:
        raise Invalid(too_new("the store", int(before["format"])))

    loader, codecs = Loader(store), {}
    await loader.begin(contents.end.state, replace=replace)
    for old_id, (run, definition) in contents.definitions.items():
        # With a new id, no running server can mix counters that it remembers with these.
        run = structs.replace(run, id=await store.experiments.new_id())
        codecs[old_id] = RunCodec(run)
        await loader.define(run, definition.summary)
    for frame in backup_file.frames(file):
        if isinstance(frame, Rows) and _is_wanted(frame, contents):
            await loader.load(frame, codecs.get(frame.run))
    await loader.end(contents.end.state)
    return before


def _is_wanted(rows: Rows, contents: Contents) -> bool:
    """Not if the run was deleted during the backup, or its subjects were."""
    if rows.run not in contents.definitions:
        return not rows.run
    return contents.definitions[rows.run][1].has_subjects or rows.kind not in ("records", "event_ids")
