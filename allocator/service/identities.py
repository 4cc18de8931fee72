"""Subjects with several ids: linking them, finding their records, and erasing them.

A record stays under the id that was enrolled. An id without one uses the first record among the ids it is
linked to, in the order in which it met them, so a later link never changes what anyone is served.
"""

import asyncio
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

from allocator.model.errors import Conflict
from allocator.model.subjects import handle_of
from allocator.service.batcher import CALL_SIZE
from allocator.service.catalog import Catalog
from allocator.store.layout import Layout
from allocator.store.subjects import Stale

MOST_IDS = 100
CONCURRENT_LINKS = 16


class Found(NamedTuple):
    handle: bytes
    cell: int


class Identities:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._store = catalog, catalog.store

    async def locate(self, searches: Sequence[tuple[Layout, list[bytes]]]) -> list[Found | None]:
        """For each run and list of handles, the first handle that has a record."""
        wanted = [(layout, handle) for layout, handles in searches for handle in handles]
        cells = iter(await self._cells(wanted))
        found = [[Found(handle, next(cells)) for handle in handles] for _, handles in searches]
        return [next((one for one in records if one.cell >= 0), None) for records in found]

    async def _cells(self, wanted: list[tuple[Layout, bytes]]) -> list[int]:
        replies: list[int] = []
        while len(replies) < len(wanted):
            part = await self._store.subjects.find(
                self._catalog.installation.version, wanted[len(replies) : len(replies) + CALL_SIZE]
            )
            if stale := [reply for reply in part if isinstance(reply, Stale)]:
                await self._catalog.catch_up(stale[0].version)
            else:
                replies += [reply for reply in part if isinstance(reply, int)]
        return replies

    async def link_all(self, pairs: Iterable[tuple[str | int, str | int]]) -> None:
        waiting = list(dict.fromkeys(pairs))
        for start in range(0, len(waiting), CONCURRENT_LINKS):
            await asyncio.gather(*(self.link(*pair) for pair in waiting[start : start + CONCURRENT_LINKS]))

    async def link(self, subject: str | int, same_as: str | int) -> None:
        """Each step only adds, so links may race, and a repeat finishes one that was cut short."""
        catalog, links = self._catalog, self._store.links
        one, other = (handle_of(catalog.installation.salt, name) for name in (subject, same_as))
        if one == other:
            return
        if not catalog.installation.linked:
            await self._store.shards.fence(await self._store.runs.set_state(linked=1))
            await catalog.refresh()

        known = await asyncio.gather(links.others(one), links.others(other))
        sides = [one, *known[0]], [other, *known[1]]
        if other in sides[0] and set(sides[0]) == set(sides[1]):
            return
        group = list(dict.fromkeys(sides[0] + sides[1]))
        if len(group) > MOST_IDS:
            raise Conflict(f"`same_as` would give one subject more than {MOST_IDS} ids")
        await self._note_splits(*sides)

        while True:
            # Each meets the other side in that side's own order. `one` goes last, as the mark of success.
            theirs = list(dict.fromkeys(sides[1] + group))
            orders = {member: theirs if member in sides[0] else group for member in group}
            added = {
                member: [handle for handle in order if handle != member] for member, order in orders.items()
            }
            lists = await asyncio.gather(*(links.add(member, added[member]) for member in group[1:]))
            lists.append(await links.add(one, added[one]))
            grown = list(dict.fromkeys(group + [handle for others in lists for handle in others]))
            if len(grown) == len(group):
                return
            group = grown

    async def _note_splits(self, *sides: list[bytes]) -> None:
        await self._catalog.refresh()
        lives = [live for live in self._catalog.runs.values() if not live.stopped]
        found = await self.locate([(live.layout, side) for live in lives for side in sides])
        for live, one, other in zip(lives, found[::2], found[1::2], strict=True):
            if one and other and (one.cell - other.cell) % live.layout.variants:
                pair = sha256(b"".join(sorted((one.handle, other.handle)))).digest()[:8]
                await self._store.runs.add_split_link(live.run.id, pair)

    async def erase(self, subject: str | int) -> None:
        """Forget a subject under all its ids, and take it out of the counts wherever it has a record."""
        catalog, links = self._catalog, self._store.links
        await catalog.refresh()
        named = handle_of(catalog.installation.salt, subject)
        # The named id goes last, so that a repeat can still find the others.
        handles = [*await links.others(named), named]
        for handle in handles:
            await self._erase_records(handle)
        for handle in handles:
            await links.remove(handle)

    async def _erase_records(self, handle: bytes) -> None:
        while True:
            version = self._catalog.installation.version
            wanted = [
                (live.layout, handle) for live in self._catalog.runs.values() if live.run.state != "archived"
            ]
            replies = []
            for start in range(0, len(wanted), CALL_SIZE):
                replies += await self._store.subjects.erase(version, wanted[start : start + CALL_SIZE])
            stale = next((reply for reply in replies if isinstance(reply, Stale)), None)
            if not stale:
                return
            await self._catalog.catch_up(stale.version)
