"""The drain's process, which moves entries from Redis to files. Only the one that holds the lease works.

It is apart from the monitor, so that neither holds up the other. The lease only saves work: two drains at
once lose and double nothing (see journal/archive.py).
"""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from time import monotonic, thread_time

import duckdb
from msgspec import json
from msgspec.structs import replace

from allocator.journal import tables
from allocator.journal.archive import NEVER, Archive, Manifest, Overtaken
from allocator.journal.entries import add_entries, write_entries
from allocator.model.errors import Invalid, Unavailable
from allocator.runtime.settings import JournalSettings, Settings
from allocator.service.background import rest
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.journal.keeper import Keeper
from allocator.service.journal.marker import follow_settings, note_start
from allocator.service.startup import run_until_terminated
from allocator.store.backup import dump
from allocator.store.codec import milliseconds
from allocator.store.journal import DrainProgress, Entry, Waiting
from allocator.store.journal_rows import LinkRow, subject_of
from allocator.store.links import linked_handles
from allocator.store.store import Store

# Between two rounds. Each has a fixed cost, so a busy drain waits longer and takes more at once.
SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_WORK = 0.25, 1.0, 40
LEASE_SECONDS = 3
START_SECONDS = 10  # between two tries at beginning a journal
ROUND_BYTES, ROUND_ENTRIES = 2**25, 20_000
LINKS_A_FILE = 200_000

log = logging.getLogger(__name__)


class Drain:
    def __init__(self, store: Store, settings: JournalSettings) -> None:
        self._store, self._streams, self._settings = store, store.journal, settings
        self._cache, self._name = ExperimentCache(store), secrets.token_hex(8)
        self._database = tables.connect({"threads": 1})
        self._keeper = Keeper(self._cache)
        self._start_due = 0.0
        self._archive: Archive | None = None
        self._progress: DrainProgress | None = None  # None until it leads

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            started, worked, behind = monotonic(), thread_time(), False
            with suppress(Unavailable):  # the connection logs it
                behind = await self.step()
                if self._archive:
                    await self._keeper.tend(self._archive, leading=self._progress is not None)
            pause = min(LONGEST_PAUSE, max(SHORTEST_PAUSE, PAUSE_PER_WORK * (thread_time() - worked)))
            await rest(0.001 if behind else max(0.05, started + pause - monotonic()), stop)
        with suppress(Unavailable):
            await self.step()
            await self._streams.lease(self._name, 0)

    async def step(self) -> bool:
        """One round. Returns whether more is waiting."""
        if not (archive := await self._marked_archive()):
            return False
        if taking_over := self._progress is None:
            if not await self._streams.lease(self._name, LEASE_SECONDS):
                return False
            stored = await self._streams.progress()
            same = stored and stored.location == archive.location
            self._progress = stored if stored and same else DrainProgress(archive.location)
        progress, behind = self._progress, False
        assert progress
        try:
            if taking_over or progress.problem or archive.manifest.arrivals < progress.arrivals:
                archive.load()
            await self._begin(archive, progress)
            until, behind = await self._drain(archive)
            manifest = archive.manifest
            progress = DrainProgress(
                archive.location,
                manifest.coverage.revision,
                manifest.arrivals,
                manifest.size,
                max(until, progress.until),
                self._keeper.problem,
            )
        except Overtaken:
            behind = True
        except (OSError, duckdb.Error) as error:
            progress = replace(progress, problem=f"it cannot write its files: {error}")
        leading = await self._streams.lease(self._name, LEASE_SECONDS, progress)
        self._progress = progress if leading else None
        return behind

    async def _marked_archive(self) -> Archive | None:
        cache = self._cache
        await cache.refresh()
        installation = cache.installation
        if not installation.journal and not installation.journal_ended and monotonic() >= self._start_due:
            # The store was emptied, or there was no room when the server started.
            self._start_due = monotonic() + START_SECONDS
            try:
                await follow_settings(cache, self._settings)
            except Invalid as error:
                log.error("%s", error)
        await note_start(cache)
        location = cache.installation.journal
        if location != (self._archive.location if self._archive else ""):
            if self._archive:
                self._archive.storage.keep_copies(())
            self._archive, self._progress = Archive(location) if location else None, None
        return self._archive

    async def _begin(self, archive: Archive, progress: DrainProgress) -> None:
        """Say from when a new journal is whole, or one whose files are older than what was drained."""
        base, since = archive.manifest, self._cache.installation.journal_since
        if base.arrivals < progress.arrivals:
            log.error("The journal has lost files that it had written, and is whole only from now on.")
            since = milliseconds(self._cache.now())
        elif base.coverage.since != NEVER:
            return
        files = []
        async for entry in self._links():
            files += write_entries(archive, self._database, [entry], base.arrivals)[0]
            await self._streams.lease(self._name, LEASE_SECONDS)
        arrivals = max([base.arrivals, progress.arrivals, *(file.last for file in files)])

        def begun(latest: Manifest) -> Manifest:
            if latest.coverage.since != base.coverage.since or latest.arrivals != base.arrivals:
                raise Overtaken
            return replace(latest, arrivals=arrivals).after_gap(since)

        archive.swap(base, [], files, begun)

    async def _links(self) -> AsyncIterator[Entry]:
        """Those that Redis has from before the journal. Each id is linked to its subject's anchor."""
        rows: list[LinkRow] = []
        if self._cache.installation.linked:
            async for frame in dump.links(self._store.redis):
                for _, field, stored in frame.rows:
                    rows.append(LinkRow(subject_of(field), subject_of(linked_handles(stored).anchor.handle)))
                if len(rows) > LINKS_A_FILE:
                    yield _entry_of(rows)
                    rows = []
            yield _entry_of(rows)

    async def _drain(self, archive: Archive) -> tuple[int, bool]:
        """Returns the time up to which all is in the files, and whether more is waiting."""
        base, until = archive.manifest, milliseconds(self._cache.now())
        shards = await self._streams.shards()
        reads = (
            self._streams.read(one, ROUND_BYTES / len(shards), ROUND_ENTRIES / len(shards)) for one in shards
        )
        streams: dict[int, Waiting] = {}
        for shard, found in zip(shards, await asyncio.gather(*reads, return_exceptions=True), strict=True):
            if isinstance(found, Waiting):
                streams[shard] = found
                until = until if found.whole else min(until, found.entries[-1].time)
            elif isinstance(found, Unavailable):  # the other nodes of a cluster are still drained
                until = 0
            else:
                raise found
        await self._cache.refresh()
        if self._cache.installation.journal != archive.location:  # the entries may be another journal's
            raise Overtaken
        add_entries(archive, self._database, base, streams, until)
        trims = (self._streams.trim(shard, one.entries) for shard, one in streams.items() if one.entries)
        failed = any(await asyncio.gather(*trims, return_exceptions=True))  # the next round meets them again
        return until, not failed and not all(one.whole for one in streams.values())


def _entry_of(links: list[LinkRow]) -> Entry:
    return Entry(
        (0, 0), "links", 0, json.encode([one for one in links if one.subject != one.other]), b"", b""
    )


def run_drain(settings: Settings) -> None:
    run_until_terminated(settings, lambda store, stop: Drain(store, settings.journal).run(stop))
