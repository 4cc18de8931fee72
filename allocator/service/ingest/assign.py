"""Requests for a variant, on their way to Redis and back."""

from collections.abc import Awaitable, Iterable

from allocator.model.access import Caller, Right
from allocator.model.errors import Unavailable
from allocator.model.messages import AssignRequest
from allocator.model.subject_ids import real_ids
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.lifecycle import Lifecycle
from allocator.service.experiments.prepared import Split
from allocator.service.ingest import answer_counts
from allocator.service.ingest.batcher import CALL_COUNTERS, Batcher, Done
from allocator.service.ingest.choice import Answer, AssignJob, Missing, plan, refusal, rivals_of, settle
from allocator.service.ingest.links import Found, Identities
from allocator.service.ingest.segment_rows import SegmentRows
from allocator.store.links import LinkedHandles, linked_handles
from allocator.store.subjects import ABSENT, ENROLLED, TAKEN, Stale

REMEMBERED_EPOCHS = 5000


class Assigner:
    def __init__(self, cache: ExperimentCache, identities: Identities, lifecycle: Lifecycle) -> None:
        self._cache, self._identities, self._lifecycle = cache, identities, lifecycle
        self._batcher = Batcher(self._process, self._winners)
        self._rows = SegmentRows()

    def assign(self, requests: list[AssignRequest], caller: Caller, done: Done[Answer]) -> None:
        if len(requests) == 1 and requests[0].same_as is None:
            self._batcher.add([AssignJob(requests[0], caller)], done)
        else:
            batch = object()
            jobs = [AssignJob(request, caller, batch) for request in requests]
            self._batcher.add(jobs, done, lambda: self._prepare(requests, caller))

    async def _prepare(self, requests: list[AssignRequest], caller: Caller) -> None:
        """Refuse a batch whole before any of it is stored, and make its links."""
        runs, from_backend = self._cache.runs, Right.ASSIGN_AS_BACKEND in caller.rights
        doubtful = [
            (index, request)
            for index, request in enumerate(requests)
            if request.force is not None
            or request.covariates is not None
            or request.same_as is not None
            or (not from_backend and (request.experiment not in runs or runs[request.experiment].server_only))
        ]
        if not doubtful:
            return
        reachable = await self._unless_shipped(self._cache.refresh(), requests)
        for index, request in doubtful:
            request.subject, request.same_as = real_ids(request.subject, request.same_as)
            if error := refusal(self._cache.runs.get(request.experiment), request, caller):
                raise type(error)(f"{error} - at `$[{index}]`") if len(requests) > 1 else error
        linking = [r for _, r in doubtful if r.same_as is not None and r.experiment in self._cache.runs]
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
        runs = self._cache.runs
        return all((prepared := runs.get(request.experiment)) and prepared.stopped for request in requests)

    async def _process(self, jobs: list[AssignJob]) -> list[Answer]:
        pending = jobs
        while pending:
            pending = await self._attempt(pending)
        answer_counts.assignments([job.outcome for job in jobs])
        return [job.discreet or job.outcome for job in jobs]

    def _winners(self, jobs: list[AssignJob]) -> list[Answer] | None:
        """The answers, if all the experiments are stopped. An outage must not take back what has shipped."""
        if not self._all_stopped(job.request for job in jobs):
            return None
        for job in jobs:
            plan(self._cache, job, Missing(), self._rows)
        return [job.outcome for job in jobs]

    async def _attempt(self, jobs: list[AssignJob]) -> list[AssignJob]:
        """One round trip for all the jobs. Returns those that need another."""
        cache = self._cache
        version, missing = cache.installation.version, Missing()
        sent, operations, unsent, rest, counters = [], [], [], [], 0
        for job in jobs:
            if counters >= CALL_COUNTERS:
                rest.append(job)
            elif operation := plan(cache, job, missing, self._rows):
                sent.append(job)
                operations.append(operation)
                counters += job.prepared.counters if job.request.covariates else job.prepared.cells
            else:
                unsent.append(job)

        again, linked = [], []
        if operations:
            stale = None
            replies = await cache.store.subjects.assign(version, operations)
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
                    linked.append((job, linked_handles(reply)))
            if stale:
                await cache.catch_up(stale.version)
        if linked:
            again += await self._follow_links(linked)

        try:
            if not operations:
                await cache.refresh()
            if missing.jobs:
                await self._fetch(missing)
        except Unavailable as error:  # The node that holds the experiments may be the only one that is away.
            for job in missing.jobs if operations else unsent:
                job.outcome = error
            return again + rest
        # An answer that needed no record, such as "unknown", holds only if the catalog was current.
        return again + (unsent if cache.installation.version != version else missing.jobs) + rest

    async def _fetch(self, missing: Missing) -> None:
        for prepared, values in missing.segment_values.items():
            if (
                self._cache.runs.get(prepared.run.key) is prepared
            ):  # else the rows that they earned may be gone
                await self._lifecycle.add_segment_values(prepared.run.key, values)
        if any(number > prepared.split.number for prepared, number in missing.epochs):
            await self._cache.refresh()  # the preview may come from a worker that is ahead of this one
        for prepared, number in missing.epochs:
            if len(prepared.earlier) > REMEMBERED_EPOCHS:
                prepared.earlier.clear()
            past = number < prepared.split.number
            epochs = (
                await self._cache.store.experiments.epochs(prepared.run.id, number, number + 1)
                if past
                else []
            )
            prepared.earlier[number] = (
                (Split(prepared.run, prepared.codec, epochs[0]), epochs[1].opened) if epochs else None
            )

    async def _follow_links(self, linked: list[tuple[AssignJob, LinkedHandles]]) -> list[AssignJob]:
        """Answer from a record under another of the subject's ids. Returns the jobs that have none."""
        codecs = [[job.prepared.codec, *rivals_of(self._cache, job.prepared)] for job, _ in linked]
        searches = [
            (codec, linked_ids.others)
            for (_, linked_ids), own in zip(linked, codecs, strict=True)
            for codec in own
        ]
        found = iter(await self._identities.locate(searches))
        again = []
        for (job, linked_ids), own in zip(linked, codecs, strict=True):
            record, *taken = (next(found) for _ in own)
            # The rivals' records matter only to a subject that has none here.
            failure = record or next((one for one in taken if isinstance(one, Unavailable)), None)
            if isinstance(failure, Unavailable):
                job.outcome = failure
                continue
            job.anchor = linked_ids.anchor.handle
            if isinstance(record, Found) and not job.prepared.stopped:
                reply = record.cell
            elif any(taken):
                reply = TAKEN
            else:
                again.append(job)
                continue
            discreet = Right.ASSIGN_AS_BACKEND not in job.caller.rights
            if discreet and self._cache.runs.get(job.prepared.run.key) is job.prepared:
                # Without a record it would be drawn by its anchor, and a discreet answer must match that.
                plan(self._cache, job, Missing(), self._rows)
            settle(job, reply)
        return again
