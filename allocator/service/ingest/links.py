"""Subjects with several ids: linking them, finding their records, and erasing them.

A record stays under the id that was enrolled. An id without one uses the first record among the ids it is
linked to, in the order in which it met them, so a later link never changes what anyone is served.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from allocator.model.errors import Conflict, Unavailable
from allocator.model.subject_ids import handle_of
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.ingest.batcher import CALL_SIZE
from allocator.store.codec import RunCodec
from allocator.store.keys import SHARDS, split_handle
from allocator.store.links import Anchor
from allocator.store.subjects import Stale

MOST_IDS = 100
CONCURRENT_LINKS = 16


class Found(NamedTuple):
    handle: bytes
    cell: int


def _first_record(cells: list[tuple[bytes, int | Unavailable]]) -> Found | Unavailable | None:
    for handle, cell in cells:
        if isinstance(cell, Unavailable):
            return cell
        if cell >= 0:
            return Found(handle, cell)
    return None


class Identities:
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
        replies: list[int | Unavailable] = []
        while len(replies) < len(wanted):
            part = await self._store.subjects.find(
                self._cache.installation.version, wanted[len(replies) : len(replies) + CALL_SIZE]
            )
            if stale := [reply for reply in part if isinstance(reply, Stale)]:
                await self._cache.catch_up(stale[0].version)
            else:
                replies += [reply for reply in part if isinstance(reply, int | Unavailable)]
        return replies

    async def link_all(self, pairs: Iterable[tuple[str | int, str | int]]) -> None:
        """For links that ride on assignments and events, which must not be lost to one subject's limit."""

        async def attempt(pair: tuple[str | int, str | int]) -> None:
            with suppress(Conflict):
                await self.link(*pair)

        waiting = list(dict.fromkeys(pairs))
        for start in range(0, len(waiting), CONCURRENT_LINKS):
            await asyncio.gather(*map(attempt, waiting[start : start + CONCURRENT_LINKS]))

    async def link(self, subject: str | int, same_as: str | int) -> None:
        """Each step only adds, so links may race, and a repeat finishes one that was cut short."""
        cache, links = self._cache, self._store.links
        one, other = (handle_of(cache.installation.salt, name) for name in (subject, same_as))
        if one == other:
            return
        known = await asyncio.gather(links.linked_ids(one), links.linked_ids(other))
        sides = [
            [own, *(linked_ids.others if linked_ids else ())]
            for own, linked_ids in zip((one, other), known, strict=True)
        ]
        if set(sides[0]) == set(sides[1]):
            return
        group = list(dict.fromkeys(sides[0] + sides[1]))
        if len(group) > MOST_IDS:
            raise Conflict(f"`same_as` would give one subject more than {MOST_IDS} ids")
        await self._start_following(one, other)
        await self._note_splits(*sides)

        # A first link anchors on `same_as`, the id that the site knew first, so logging in redraws nothing.
        anchor = min(
            (linked_ids.anchor for linked_ids in known if linked_ids),
            default=Anchor(int(cache.now() * 1e6), other),
        )
        while True:
            # Each meets the other side in that side's own order. `one` goes last, as the mark of success.
            theirs = list(dict.fromkeys(sides[1] + group))
            added = {
                member: [handle for handle in (theirs if member in sides[0] else group) if handle != member]
                for member in group
            }
            stored = await asyncio.gather(*(links.add(member, anchor, added[member]) for member in group[1:]))
            stored.append(await links.add(one, anchor, added[one]))
            grown = list(
                dict.fromkeys(group + [handle for linked_ids in stored for handle in linked_ids.others])
            )
            oldest = min(linked_ids.anchor for linked_ids in stored)
            if len(grown) == len(group) and oldest.microseconds == anchor.microseconds:
                return
            group, anchor = grown, oldest

    async def _start_following(self, *handles: bytes) -> None:
        """Until the first link no script looks for one, so a worker must hear of it before it uses these ids.

        Only their own shards need to refuse a worker that has not, so another cluster node may be away.
        """
        cache = self._cache
        if not cache.installation.linked:
            await self._store.experiments.set_state(linked=1)
            await cache.refresh()
        version = cache.installation.version
        shards = {split_handle(handle)[1] % SHARDS for handle in handles}
        if behind := {shard for shard in shards if self._fenced.get(shard) != version}:
            await self._store.shards.fence(version, behind)
            self._fenced |= dict.fromkeys(behind, version)

    async def _note_splits(self, *sides: list[bytes]) -> None:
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
            if one and other and (one.cell - other.cell) % prepared.codec.variants:
                pair = sha256(b"".join(sorted((one.handle, other.handle)))).digest()[:8]
                await self._store.experiments.add_split_link(prepared.run.id, pair)

    async def erase(self, subject: str | int) -> None:
        """Forget a subject under all its ids, and take it out of the counts wherever it has a record."""
        cache, links = self._cache, self._store.links
        await cache.refresh()
        named = handle_of(cache.installation.salt, subject)
        # The named id goes last, so that a repeat can still find the others.
        linked_ids = await links.linked_ids(named)
        handles = [*(linked_ids.others if linked_ids else ()), named]
        for handle in handles:
            await self._erase_records(handle)
        for handle in handles:
            await links.remove(handle)

    async def _erase_records(self, handle: bytes) -> None:
        while True:
            version = self._cache.installation.version
            wanted = [
                (prepared.codec, handle)
                for prepared in self._cache.runs.values()
                if prepared.run.state != "archived"
            ]
            replies = []
            for start in range(0, len(wanted), CALL_SIZE):
                replies += await self._store.subjects.erase(version, wanted[start : start + CALL_SIZE])
            stale = next((reply for reply in replies if isinstance(reply, Stale)), None)
            if not stale:
                return
            await self._cache.catch_up(stale.version)
