"""Which variant a subject gets."""

from hmac import compare_digest

from allocator.model.errors import AllocatorError, Forbidden, Invalid, Unavailable
from allocator.model.messages import Assignment, AssignRequest
from allocator.model.segments import SegmentValue
from allocator.model.subjects import draws, handle_of
from allocator.service import tallies
from allocator.service.batcher import CALL_COUNTERS, Batcher, Done
from allocator.service.caller import Caller
from allocator.service.catalog import Catalog
from allocator.service.crawlers import is_crawler
from allocator.service.identities import Identities
from allocator.service.live import Live, Split
from allocator.service.registry import Registry
from allocator.store.layout import Layout
from allocator.store.links import Ties, ties_in
from allocator.store.operations import Enrolment
from allocator.store.subjects import ABSENT, ENROLLED, TAKEN, Stale

PREVIEW_SECONDS = 3600
REMEMBERED_EPOCHS = 5000

Outcome = Assignment | AllocatorError


class Job:
    """One request. Until Redis replies, `outcome` is the answer for a subject without a record."""

    __slots__ = ("anchor", "caller", "live", "outcome", "request")
    outcome: Outcome
    live: Live

    def __init__(self, request: AssignRequest, caller: Caller) -> None:
        self.request, self.caller = request, caller
        self.anchor: bytes | None = None  # of a linked subject, once none of its ids proved to be enrolled


class Missing:
    """What must be fetched or stored before some jobs can be planned."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.epochs: set[tuple[Live, int]] = set()
        self.segment_values: dict[str, list[SegmentValue]] = {}


def refusal(live: Live | None, request: AssignRequest, caller: Caller) -> AllocatorError | None:
    if not caller.role:
        for field in ("covariates", "same_as"):
            if getattr(request, field) is not None:
                return Forbidden(f"`{field}` needs the server token")
    if live is None:
        return None
    if live.server_only and not caller.role:
        return Forbidden(
            f"`experiment` {request.experiment!r} is server_only: assigning needs the server token"
        )
    if request.force is not None:
        if not caller.role and not compare_digest(
            (request.preview_key or "").encode(), live.run.preview_key.encode()
        ):
            return Forbidden("`force` needs a token or the experiment's `preview_key`")
        if request.force not in live.variant_numbers:
            return Invalid(
                f"`force` must be a variant of {request.experiment!r}, and {request.force!r} is not"
            )
    for key in request.covariates or ():
        if key not in live.layout.metric_numbers or live.run.experiment.metric(key).type == "ratio":
            return Invalid(
                f"`covariates` must name metrics of {request.experiment!r} that are no ratios, not {key!r}"
            )
    return None


class Assigner:
    def __init__(self, catalog: Catalog, identities: Identities, registry: Registry) -> None:
        self._catalog, self._identities, self._registry = catalog, identities, registry
        self._batcher = Batcher(self._process)

    def assign(self, requests: list[AssignRequest], caller: Caller, done: Done[Outcome]) -> None:
        if len(requests) == 1 and requests[0].same_as is None:
            self._batcher.add([Job(requests[0], caller)], done)
        else:
            jobs = [Job(request, caller) for request in requests]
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
        await self._catalog.refresh()
        for index, request in doubtful:
            if error := refusal(self._catalog.runs.get(request.experiment), request, caller):
                raise type(error)(f"{error} - at `$[{index}]`") if len(requests) > 1 else error
        known = [request for _, request in doubtful if request.experiment in self._catalog.runs]
        await self._identities.link_all((r.subject, r.same_as) for r in known if r.same_as is not None)

    async def _process(self, jobs: list[Job]) -> list[Outcome]:
        pending = jobs
        while pending:
            pending = await self._attempt(pending)
        return tallies.assignments([job.outcome for job in jobs])

    async def _attempt(self, jobs: list[Job]) -> list[Job]:
        """One round trip for all the jobs. Returns those that need another."""
        catalog = self._catalog
        version, missing = catalog.installation.version, Missing()
        sent, operations, unsent, rest, counters = [], [], [], [], 0
        for job in jobs:
            if counters >= CALL_COUNTERS:
                rest.append(job)
            elif operation := self._plan(job, missing):
                sent.append(job)
                operations.append(operation)
                counters += job.live.counters if job.request.covariates else job.live.cells
            else:
                unsent.append(job)

        again, linked = [], []
        if operations:
            stale = None
            for job, reply in zip(
                sent, await catalog.store.subjects.assign(version, operations), strict=True
            ):
                if reply in (ENROLLED, ABSENT):
                    continue
                if isinstance(reply, int):
                    self._settle(job, reply)
                elif isinstance(reply, Stale):
                    stale = reply
                    again.append(job)
                elif isinstance(reply, Unavailable):
                    job.outcome = reply
                else:
                    linked.append((job, ties_in(reply)))
            if stale:
                await catalog.catch_up(stale.version)
        else:
            await catalog.refresh()

        if linked:
            again += await self._follow_links(linked)
        if missing.jobs:
            await self._fetch(missing)
        # An answer that needed no record, such as "unknown", holds only if the catalog was current.
        return again + (unsent if catalog.installation.version != version else missing.jobs) + rest

    def _plan(self, job: Job, missing: Missing) -> Enrolment | None:
        request, catalog = job.request, self._catalog
        live = catalog.runs.get(request.experiment)
        if live is None:
            job.outcome = Assignment(request.experiment, None, None, "unknown_experiment", None)
            return None
        if live.server_only or request.force is not None or request.covariates is not None:
            if error := refusal(live, request, job.caller):
                job.outcome = error
                return None
            if request.force is not None:
                job.outcome = live.answer("forced", live.variant_numbers[request.force])
                return None
        caller, agent = job.caller, request.user_agent
        if is_crawler(caller.user_agent, caller.role) if agent is None else is_crawler(agent):
            job.outcome = live.answer("bot")
            return None

        installation = catalog.installation
        # All of a subject's ids must agree on one handle for its draws and its record.
        handle = job.anchor or handle_of(installation.salt, request.subject)
        job.live = live
        follow = installation.linked and not job.anchor
        look: Enrolment = (live.layout, handle, b"", b"", follow, ())
        admitted = not (installation.holdout and catalog.held_out(handle)) and (
            not live.screened or live.targets(request.attributes)
        )
        if not live.enrolling:
            if not live.stopped:
                job.outcome = live.answer("paused")
            elif admitted:
                job.outcome = live.answer("stopped", live.variant_numbers.get(live.run.winner or "", 0))
            else:
                job.outcome = live.answer("excluded")
            return look
        traffic_draw, variant_draw = draws(live.salt, handle)
        if not admitted or traffic_draw >= live.traffic or (live.screened and not live.in_layer(handle)):
            job.outcome = live.answer("excluded")
            return look

        split = live.split if request.epoch is None else self._previewed(live, request.epoch, missing)
        unseen: list[SegmentValue] = []
        segments = live.segments_of(request.attributes, unseen) if live.segments else b""
        if unseen:
            missing.segment_values.setdefault(request.experiment, []).extend(unseen)
        if split is None or unseen:
            missing.jobs.append(job)
            return None
        variant, place = split.choose(variant_draw, segments)
        job.outcome = live.answer("assigned" if request.record else "preview", variant, split.number)
        covariates = live.layout.covariates(request.covariates) if request.covariates else b""
        rivals = self._rivals(live) if live.screened else ()
        return live.layout, handle, place if request.record else b"", covariates, follow, rivals

    def _settle(self, job: Job, reply: int) -> None:
        live = job.live
        if reply == TAKEN:
            job.outcome = live.answer("excluded")
        elif not live.stopped:
            epoch, variant = divmod(reply, live.layout.variants)
            job.outcome = live.answer("returning", variant, epoch)

    def _rivals(self, live: Live) -> list[Layout]:
        """Shares of a layer can change hands, so only the others' records can tell that a subject is free."""
        layer, runs = live.run.experiment.layer, self._catalog.runs
        members = self._catalog.layers.get(layer.key, []) if layer and live.enrolling else []
        return [runs[key].layout for key in members if key != live.run.key]

    def _previewed(self, live: Live, number: int, missing: Missing) -> Split | None:
        """The epoch that a preview named if it may still enrol, else the open one. None if not known yet."""
        if number == live.split.number or number < live.run.first_epoch:
            return live.split
        if number not in live.earlier:
            missing.epochs.add((live, number))
            return None
        earlier = live.earlier[number]
        return earlier[0] if earlier and self._catalog.now() - earlier[1] <= PREVIEW_SECONDS else live.split

    async def _fetch(self, missing: Missing) -> None:
        for key, values in missing.segment_values.items():
            await self._registry.add_segment_values(key, values)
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
        layouts = [[job.live.layout, *self._rivals(job.live)] for job, _ in linked]
        searches = [
            (layout, ties.others) for (_, ties), own in zip(linked, layouts, strict=True) for layout in own
        ]
        found = iter(await self._identities.locate(searches))
        again = []
        for (job, ties), own in zip(linked, layouts, strict=True):
            record, *taken = (next(found) for _ in own)
            if record and not job.live.stopped:
                self._settle(job, record.cell)
            elif any(taken):
                self._settle(job, TAKEN)
            else:
                job.anchor = ties.anchor.handle
                again.append(job)
        return again
