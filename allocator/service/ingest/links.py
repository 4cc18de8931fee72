"""Subjects with several ids: linking them, finding their records, and erasing them.

A record stays under the id that was enrolled. An id without one uses the first record among the ids it is
linked to, in the order in which it met them, so a later link never changes what anyone is served.

Two records that turn out to be one person's both stay, and each takes the events of its own browser. Logging
in comes after the variant, so moving or dropping a record there would favour the variant with fewer logins.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from allocator.model.errors import Conflict, Unavailable
from allocator.model.messages import AssignRequest, Event
from allocator.model.run import Run
from allocator.model.subject_ids import handle_of
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.ingest.batcher import CALL_SIZE
from allocator.service.ingest.round_trip import retry_while_stale
from allocator.service.recounts.waiting import after_erasure, showing_recounts
from allocator.store.codec import RunCodec, milliseconds
from allocator.store.journal_rows import LinkRow, subject_of
from allocator.store.keys import shard_of
from allocator.store.links import Anchor

MOST_IDS = 100
CONCURRENT_LINKS = 16


class Found(NamedTuple):
    handle: bytes
    cell: int


def _distinct(handles: list[bytes]) -> list[bytes]:
    return list(dict.fromkeys(handles))


def _first_record(cells: list[tuple[bytes, int | Unavailable]]) -> Found | Unavailable | None:
    for handle, cell in cells:
        if isinstance(cell, Unavailable):
            return cell
        if cell >= 0:
            return Found(handle, cell)
    return None


class Identities:
    """Links, finds and erases subjects under all their ids."""

    def __init__(self, cache: ExperimentCache) -> None:
        self._cache, self._store = cache, cache.store
        self._fenced: dict[int, int] = {}  # by shard: the version that this worker last raised it to

    async def locate(
        self, searches: Sequence[tuple[RunCodec, list[bytes]]]
    ) -> list[Found | Unavailable | None]:
        """For each run and list of handles, the first handle that has a record.

        In a cluster, a search fails if it comes to a handle whose node is away. The other searches go on.
        """
        wanted = [(codec, handle) for codec, handles in searches for handle in handles]
        cells = iter(await self._cells(wanted))
        return [_first_record([(handle, next(cells)) for handle in handles]) for _, handles in searches]

    async def _cells(self, wanted: list[tuple[RunCodec, bytes]]) -> list[int | Unavailable]:
        cells: list[int | Unavailable] = []
        for start in range(0, len(wanted), CALL_SIZE):
            cells += await retry_while_stale(
                self._cache, partial(self._find, wanted[start : start + CALL_SIZE])
            )
        return cells

    async def _find(self, wanted: list[tuple[RunCodec, bytes]]) -> list[int | Unavailable]:
        return await self._store.subjects.find(self._cache.installation.version, wanted)

    async def link_all(self, messages: Sequence[AssignRequest | Event]) -> None:
        """Make the links that these carry, and readdress each to its `same_as`: the browser that is in use.

        One whose link is refused, or is past the limit, goes on under its `subject`.
        """
        linked = set()

        async def attempt(pair: tuple[str | int, str | int]) -> None:
            with suppress(Conflict):
                if await self.link(*pair):
                    linked.add(pair)

        waiting = list({(one.subject, one.same_as): None for one in messages if one.same_as is not None})
        for start in range(0, len(waiting), CONCURRENT_LINKS):
            await asyncio.gather(*map(attempt, waiting[start : start + CONCURRENT_LINKS]))
        for one in messages:
            if one.same_as is not None and (one.subject, one.same_as) in linked:
                one.subject = one.same_as

    async def link(self, subject: str | int, same_as: str | int) -> bool:
        """False if `same_as` is another subject's already, as when two people log in on one tablet.

        Each step only adds, so links may race, and a repeat finishes one that was cut short.
        """
        cache, links = self._cache, self._store.links
        one, other = (handle_of(cache.installation.salt, name) for name in (subject, same_as))
        if one == other:
            return True
        known = await asyncio.gather(links.read(one), links.read(other))
        ours, theirs = (
            [own, *(linked.others if linked else ())] for own, linked in zip((one, other), known, strict=True)
        )
        if set(ours) == set(theirs):
            return True
        group = _distinct(ours + theirs)
        if len(group) > MOST_IDS:
            raise Conflict(f"`same_as` would give one subject more than {MOST_IDS} ids")
        await self._start_following(one, other)

        # A first link anchors on `same_as`, the id that the site knew first, so logging in redraws nothing.
        anchor = min(
            (linked.anchor for linked in known if linked), default=Anchor(int(cache.now() * 1e6), other)
        )
        if not await links.claim(other, anchor, [handle for handle in ours if handle != other]):
            return False
        await self._note_splits(ours, theirs)
        while True:
            # Every id is told of the other side's ids in the order in which that side lists them.
            theirs_first = _distinct(theirs + group)
            added = {
                member: [handle for handle in (theirs_first if member in ours else group) if handle != member]
                for member in group
            }
            stored = await asyncio.gather(*(links.add(member, anchor, added[member]) for member in group[1:]))
            # `one` is written last. If the link is cut short, a repeat finds the sides unequal and goes on.
            row = LinkRow(subject_of(one), subject_of(other)) if cache.journal else None
            stored.append(await links.add(one, anchor, added[one], row, milliseconds(cache.now())))
            # A link that raced with this one may have brought more ids or an older anchor, for all to get.
            grown = _distinct(group + [handle for linked in stored for handle in linked.others])
            oldest = min(linked.anchor for linked in stored)
            if len(grown) == len(group) and oldest.microseconds == anchor.microseconds:
                return True
            group, anchor = grown, oldest

    async def _start_following(self, *handles: bytes) -> None:
        """Make every worker follow links for these ids. Until the first link is made, none spends time on it.

        Their shards are told to refuse a worker that does not know yet. Any other cluster node may be away.
        """
        cache = self._cache
        if not cache.installation.linked:
            await self._store.experiments.set_state(linked=1)
            await cache.refresh()
        version = cache.installation.version
        shards = set(map(shard_of, handles))
        if behind := {shard for shard in shards if self._fenced.get(shard) != version}:
            await self._store.shards.fence(version, behind)
            self._fenced |= dict.fromkeys(behind, version)

    async def _note_splits(self, *sides: list[bytes]) -> None:
        """Record each run in which the two sides already have different variants, for its health check."""
        await self._cache.refresh()
        prepared_runs = [prepared for prepared in self._cache.runs.values() if not prepared.stopped]
        found: list[Found | None] = []
        for record in await self.locate(
            [(prepared.codec, side) for prepared in prepared_runs for side in sides]
        ):
            if isinstance(record, Unavailable):
                raise record
            found.append(record)
        for prepared, one, other in zip(prepared_runs, found[::2], found[1::2], strict=True):
            split = prepared.codec.cells.split
            if one and other and split(one.cell)[1] != split(other.cell)[1]:
                pair = sha256(b"".join(sorted((one.handle, other.handle)))).digest()[:8]
                await self._store.experiments.add_split_link(prepared.run.id, pair)

    async def erase(self, subject: str | int) -> None:
        """Forget a subject under all its ids, and take it out of the counts wherever it has a record."""
        cache, links = self._cache, self._store.links
        await cache.refresh()
        named = handle_of(cache.installation.salt, subject)
        # The named id goes last, so that a repeat can still find the others.
        linked = await links.read(named)
        handles = [*(linked.others if linked else ()), named]
        recounted = await self._recounted_runs(handles)
        for handle in handles:
            await retry_while_stale(cache, partial(self._erase_records, handle))
        for handle in handles:
            await links.remove(handle)
        await self._store.experiments.count_erasure()
        await after_erasure(cache, recounted)

    async def _recounted_runs(self, handles: list[bytes]) -> list[Run]:
        """Those that have the subject, and show figures that do not follow the counters."""
        stored = {one.run.id: one for one in self._cache.stored.values() if one.run.state != "archived"}
        runs = await showing_recounts(self._cache, [one.run for one in stored.values()])
        found = await self.locate([(stored[run.id].codec, handles) for run in runs]) if runs else []
        return [run for run, record in zip(runs, found, strict=True) if record]

    async def _erase_records(self, handle: bytes) -> None:
        codecs = [
            prepared.codec for prepared in self._cache.stored.values() if prepared.run.state != "archived"
        ]
        await self._store.subjects.erase(
            self._cache.installation.version, codecs, handle, self._cache.journal
        )
