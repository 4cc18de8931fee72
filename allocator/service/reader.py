"""An experiment's counts and status as they are now. Reading never writes."""

from dataclasses import dataclass

from allocator.model.counts import Counts
from allocator.model.errors import NotFound
from allocator.model.run import Epoch, Run
from allocator.model.segments import segment_metrics
from allocator.model.standing import Standing
from allocator.model.status import Status
from allocator.results.evidence import Evidence
from allocator.results.status import status
from allocator.service.catalog import Catalog
from allocator.service.copies import Copies
from allocator.store.counts import from_counters, uncounted
from allocator.store.delays import learned_grace


@dataclass(frozen=True)
class Snapshot:
    run: Run
    epochs: list[Epoch]
    counts: Counts
    standing: Standing

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.run.experiment, self.counts, self.standing)

    def status(self, *, compare_all: bool = False, by_segment: bool = True) -> Status:
        return status(
            self.run.experiment, self.counts, self.standing, compare_all=compare_all, by_segment=by_segment
        )


class Reader:
    """For one caller at a time."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.store = catalog, catalog.store
        self._copies = Copies(self.store.redis)

    async def snapshot(self, key: str, *, by_segment: bool = False, metric: str | None = None) -> Snapshot:
        """Includes every write that was acknowledged before the call.

        Most counters are the segments', so those are read only on request. If there are too many to read
        them for every metric, `metric` says for which.
        """
        await self.catalog.refresh()
        while True:
            before, now = self.catalog.require(key).run, self.catalog.now()
            wanted = (
                segment_metrics(before.experiment, list(before.segment_codes()), metric) if by_segment else ()
            )
            copy = self._copies.of(before, wanted)
            counted, copy.counted = copy.counted, None
            if await copy.counters.pull():
                counted = None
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
        if not counted or counted[0] is not run:
            counted = None  # or the old counts would be held while the new are made
            self._copies.make_room()
            counted = run, from_counters(run, copy.epochs, copy.counters, copy.segment_metrics)
        copy.counted, counts, tallies = counted, counted[1], copy.counters.tallies()
        self._copies.make_room()
        standing = Standing(
            key=key,
            now=run.archived_at or now,  # no event can come after that, so time stands still
            weights=run.weights(),
            state=run.state,
            epoch=run.epoch.number,
            enrolment_ended_at=run.enrolment_ended_at,
            stopped_at=run.stopped_at,
            winner=run.winner,
            announced=run.announced,
            delays=learned_grace(run, counts, *tallies),
            uncounted=uncounted(run, *tallies),
            split_links=await self.store.runs.split_links(run.id) if self.catalog.installation.linked else 0,
        )
        return Snapshot(run, copy.epochs, counts, standing)
