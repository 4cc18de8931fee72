"""An experiment's counts and status as they are now. Reading never writes."""

from collections import OrderedDict
from dataclasses import dataclass, field

from allocator.model.counts import Counts
from allocator.model.errors import NotFound
from allocator.model.run import Epoch, Run
from allocator.model.standing import Standing
from allocator.model.status import Status
from allocator.results.status import status
from allocator.service.catalog import Catalog
from allocator.store.counters import Counters
from allocator.store.counts import from_counters, uncounted

REMEMBERED_RUNS = 1000


@dataclass(frozen=True)
class Snapshot:
    run: Run
    epochs: list[Epoch]
    counts: Counts
    standing: Standing

    def status(self, *, compare_all: bool = False, by_segment: bool = True) -> Status:
        return status(
            self.run.experiment, self.counts, self.standing, compare_all=compare_all, by_segment=by_segment
        )


@dataclass
class _Copy:
    counters: Counters
    epochs: list[Epoch] = field(default_factory=list)
    last: Snapshot | None = None


class Reader:
    """For one caller at a time."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.store = catalog, catalog.store
        self._copies: OrderedDict[tuple[str, str], _Copy] = OrderedDict()

    async def snapshot(self, key: str) -> Snapshot:
        """Includes every write that was acknowledged before the call."""
        await self.catalog.refresh()
        while True:
            before, now = self.catalog.require(key).run, self.catalog.now()
            copy = self._copy_of(before)
            last, copy.last = copy.last, None
            changed = await copy.counters.pull()
            if changed:
                # The counters may name an epoch or a segment value that the run did not have a moment ago.
                await self.catalog.refresh()
            run = self.catalog.require(key).run
            if (run.id, run.first_epoch) == (before.id, before.first_epoch):
                break

        if copy.epochs[run.epoch.number :] != [run.epoch]:
            known = len(copy.epochs) if len(copy.epochs) <= run.epoch.number else 0
            copy.epochs = copy.epochs[:known] + await self.store.runs.epochs(run.id, known, run.epoch.number)
            if len(copy.epochs) <= run.epoch.number:
                raise NotFound(f"`experiment` {key!r} was deleted")
        if last and not changed and last.run is run:
            counts, missed = last.counts, last.standing.uncounted
        else:
            names, sums = copy.counters.totals()
            counts, missed = from_counters(run, copy.epochs, names, sums), uncounted(run, names, sums)
        standing = Standing(
            key=key,
            now=now,
            weights=run.weights(),
            state=run.state,
            epoch=run.epoch.number,
            stopped_at=run.stopped_at,
            winner=run.winner,
            verdict=run.verdict,
            uncounted=missed,
            split_links=await self.store.runs.split_links(run.id) if self.catalog.installation.linked else 0,
        )
        copy.last = Snapshot(run, copy.epochs, counts, standing)
        return copy.last

    def _copy_of(self, run: Run) -> _Copy:
        name = (run.id, run.salt)
        if name not in self._copies:
            self._copies[name] = _Copy(Counters(self.store.redis, run.id))
            if len(self._copies) > REMEMBERED_RUNS:
                self._copies.popitem(last=False)
        self._copies.move_to_end(name)
        return self._copies[name]
