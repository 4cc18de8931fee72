"""Requests for a variant, on their way to Redis and back."""

from collections.abc import Awaitable, Iterable

from allocator.model.errors import Unavailable
from allocator.model.ids import real_ids
from allocator.model.messages import AssignRequest
from allocator.service import tallies
from allocator.service.batcher import CALL_COUNTERS, Batcher, Done
from allocator.service.caller import Caller
from allocator.service.catalog import Catalog
from allocator.service.choice import Job, Missing, Outcome, plan, refusal, rivals_of, settle
from allocator.service.identities import Found, Identities
from allocator.service.live import Split
from allocator.service.registry import Registry
from allocator.service.segment_rows import SegmentRows
from allocator.store.links import Ties, ties_in
from allocator.store.subjects import ABSENT, ENROLLED, TAKEN, Stale

REMEMBERED_EPOCHS = 5000


class Assigner:
    def __init__(self, catalog: Catalog, identities: Identities, registry: Registry) -> None:
        self._catalog, self._identities, self._registry = catalog, identities, registry
        self._batcher = Batcher(self._process, self._winners)
        self._rows = SegmentRows()

    def assign(self, requests: list[AssignRequest], caller: Caller, done: Done[Outcome]) -> None:
        if len(requests) == 1 and requests[0].same_as is None:
            self._batcher.add([Job(requests[0], caller)], done)
        else:
            batch = object()
            jobs = [Job(request, caller, batch) for request in requests]
            self._batcher.add(jobs, done, lambda: self._prepare(requests, caller))

    async def _prepare(self, requests: list[AssignRequest], caller: Caller) -> None:
        """Refuse a batch whole before any of it is stored, and make its links."""
        runs = self._catalog.runs
        doubtful = [
            (index, request)
            for index, request in enumerate(requests)
            if request.force is not None
            or request.covariates is not None
            or request.same_as is not None
            or (not caller.role and (request.experiment not in runs or runs[request.experiment].server_only))
        ]
        if not doubtful:
            return
        reachable = await self._unless_shipped(self._catalog.refresh(), requests)
        for index, request in doubtful:
            request.subject, request.same_as = real_ids(request.subject, request.same_as)
            if error := refusal(self._catalog.runs.get(request.experiment), request, caller):
                raise type(error)(f"{error} - at `$[{index}]`") if len(requests) > 1 else error
        linking = [r for _, r in doubtful if r.same_as is not None and r.experiment in self._catalog.runs]
        if reachable:
            pairs = ((r.subject, r.same_as) for r in linking if r.same_as is not None)
            await self._unless_shipped(self._identities.link_all(pairs), linking)

    async def _unless_shipped(self, step: Awaitable[None], requests: list[AssignRequest]) -> bool:
        """Whether Redis let the step succeed. Its failure is raised, unless only winners are asked for."""
        try:
            await step
        except Unavailable:
            if not self._all_stopped(requests):
                raise
            return False
        return True

    def _all_stopped(self, requests: Iterable[AssignRequest]) -> bool:
        runs = self._catalog.runs
        return all((live := runs.get(request.experiment)) and live.stopped for request in requests)

    async def _process(self, jobs: list[Job]) -> list[Outcome]:
        pending = jobs
        while pending:
            pending = await self._attempt(pending)
        tallies.assignments([job.outcome for job in jobs])
        return [job.discreet or job.outcome for job in jobs]

    def _winners(self, jobs: list[Job]) -> list[Outcome] | None:
        """The answers, if all the experiments are stopped. An outage must not take back what has shipped."""
        if not self._all_stopped(job.request for job in jobs):
            return None
        for job in jobs:
            plan(self._catalog, job, Missing(), self._rows)
        return [job.outcome for job in jobs]

    async def _attempt(self, jobs: list[Job]) -> list[Job]:
        """One round trip for all the jobs. Returns those that need another."""
        catalog = self._catalog
        version, missing = catalog.installation.version, Missing()
        sent, operations, unsent, rest, counters = [], [], [], [], 0
        for job in jobs:
            if counters >= CALL_COUNTERS:
                rest.append(job)
            elif operation := plan(catalog, job, missing, self._rows):
                sent.append(job)
                operations.append(operation)
                counters += job.live.counters if job.request.covariates else job.live.cells
            else:
                unsent.append(job)

        again, linked = [], []
        if operations:
            stale = None
            replies = await catalog.store.subjects.assign(version, operations)
            for job, reply in zip(sent, replies, strict=True):
                if reply == ENROLLED:
                    continue
                if reply == ABSENT:
                    if job.wants_row and not job.is_new:
                        job.is_new = True
                        again.append(job)
                elif isinstance(reply, int):
                    settle(job, reply)
                elif isinstance(reply, Stale):
                    stale = reply
                    again.append(job)
                elif isinstance(reply, Unavailable):
                    job.outcome = reply
                else:
                    linked.append((job, ties_in(reply)))
            if stale:
                await catalog.catch_up(stale.version)
        if linked:
            again += await self._follow_links(linked)

        try:
            if not operations:
                await catalog.refresh()
            if missing.jobs:
                await self._fetch(missing)
        except Unavailable as error:  # The node that holds the experiments may be the only one that is away.
            for job in missing.jobs if operations else unsent:
                job.outcome = error
            return again + rest
        # An answer that needed no record, such as "unknown", holds only if the catalog was current.
        return again + (unsent if catalog.installation.version != version else missing.jobs) + rest

    async def _fetch(self, missing: Missing) -> None:
        for live, values in missing.segment_values.items():
            if self._catalog.runs.get(live.run.key) is live:  # else the rows that they earned may be gone
                await self._registry.add_segment_values(live.run.key, values)
        if any(number > live.split.number for live, number in missing.epochs):
            await self._catalog.refresh()  # the preview may come from a worker that is ahead of this one
        for live, number in missing.epochs:
            if len(live.earlier) > REMEMBERED_EPOCHS:
                live.earlier.clear()
            past = number < live.split.number
            epochs = await self._catalog.store.runs.epochs(live.run.id, number, number + 1) if past else []
            live.earlier[number] = (
                (Split(live.run, live.layout, epochs[0]), epochs[1].opened) if epochs else None
            )

    async def _follow_links(self, linked: list[tuple[Job, Ties]]) -> list[Job]:
        """Answer from a record under another of the subject's ids. Returns the jobs that have none."""
        layouts = [[job.live.layout, *rivals_of(self._catalog, job.live)] for job, _ in linked]
        searches = [
            (layout, ties.others) for (_, ties), own in zip(linked, layouts, strict=True) for layout in own
        ]
        found = iter(await self._identities.locate(searches))
        again = []
        for (job, ties), own in zip(linked, layouts, strict=True):
            record, *taken = (next(found) for _ in own)
            # The rivals' records matter only to a subject that has none here.
            failure = record or next((one for one in taken if isinstance(one, Unavailable)), None)
            if isinstance(failure, Unavailable):
                job.outcome = failure
                continue
            job.anchor = ties.anchor.handle
            if isinstance(record, Found) and not job.live.stopped:
                reply = record.cell
            elif any(taken):
                reply = TAKEN
            else:
                again.append(job)
                continue
            if not job.caller.role and self._catalog.runs.get(job.live.run.key) is job.live:
                # Without a record it would be drawn by its anchor, and a discreet answer must match that.
                plan(self._catalog, job, Missing(), self._rows)
            settle(job, reply)
        return again
