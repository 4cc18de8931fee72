"""Events, on their way to the runs that listen for them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from allocator.counts.rules import LONGEST_LEAD
from allocator.model.access import Caller, Right
from allocator.model.documents import in_item
from allocator.model.errors import AllocatorError, Forbidden, Invalid, Unavailable
from allocator.model.messages import Event
from allocator.model.subject_ids import handle_of, is_missing, no_id, real_ids, source_of
from allocator.model.targeting import as_text
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.ingest.batcher import Batcher, Done, then
from allocator.service.ingest.event_search import audience_of, locate
from allocator.service.ingest.linking import Linker
from allocator.service.ingest.links import Identities
from allocator.service.ingest.not_enrolled import NotEnrolled
from allocator.service.ingest.round_trip import CALL_COUNTERS, Linked, RoundTrip, finish, refresh_for
from allocator.store.codec import ID_BYTES, RunCodec, milliseconds, stored_id
from allocator.store.journal_rows import EventRow, id_of, unpack_subject
from allocator.store.operations import Occurrence, Unheard
from allocator.store.subjects import COUNTED, DUPLICATE, UNMATCHED, Reply

_AS_BACKEND = Right.RECORD_AS_BACKEND  # an enum's members are slow to look up
_GUARDED_FIELDS = {
    "timestamp": Right.RECORD_AS_BACKEND,
    "same_as": Right.LINK_SUBJECTS,
    "refund_of": Right.RECORD_AS_BACKEND,
}
# No subject has this id, so its event is tallied as not enrolled, and does not cost a batch its other events.
NOBODY = ""
MOST_LISTENERS = 20  # with more, an event is sent only to the runs where a search has found its subject
RUNS_A_CALL = 50  # of those, since a script must unpack the description of each
DEFERRED = -1  # an outcome: the counters did not take the event, and a recount may
OUTCOMES = {"counted": COUNTED, "duplicate": DUPLICATE, "unmatched": UNMATCHED, "deferred": DEFERRED}

# What this process has answered since /metrics last took it.
events_by_outcome = dict.fromkeys(OUTCOMES, 0)


class EventJob(Struct):
    """An event, for the journal and all the runs that listen. Or a part of that.

    A part is for one run, with the handle to use there, or else for the journal alone. A job goes again only
    if none of it ran, so the journal has each event once.
    """

    event: Event
    trusted: bool
    address: bytes = b""
    journalled: bool = True  # whether this job takes the event to the journal
    outcome: int = UNMATCHED  # the best that it has done in any run
    failure: Unavailable | None = None
    part_of: "EventJob | None" = None
    experiment: str | None = None
    handle: bytes | None = None
    spare: bool = False  # see `Located`

    def part(self, experiment: str, handle: bytes, spare: bool = False) -> "EventJob":
        return EventJob(
            self.event,
            self.trusted,
            journalled=False,
            part_of=self,
            experiment=experiment,
            handle=handle,
            spare=spare,
        )

    def journal_part(self) -> "EventJob":
        self.journalled = False
        return EventJob(self.event, self.trusted, self.address, part_of=self)

    def settle(self, reply: int) -> bool:
        whole = self.part_of or self
        if reply > whole.outcome:
            whole.outcome = reply
        return True

    def fail(self, error: Unavailable) -> None:
        (self.part_of or self).failure = error


def _refundable(codec: RunCodec, metrics: bytes) -> bytes:
    """A refund changes only the metrics that add values."""
    return bytes(number for number in metrics if number in codec.refundable)


class Recorder:
    def __init__(self, cache: ExperimentCache, identities: Identities, linker: Linker) -> None:
        self._cache, self._linker = cache, linker
        self._batcher: Batcher[EventJob, int] = Batcher(self._process)
        self._round_trip = partial(_EventTrip, cache, identities)
        self._misses = NotEnrolled(cache)
        self._wide: set[str] = set()
        self._listeners: object = None  # those that `_wide` was made from

    async def close(self) -> None:
        await self._misses.close()

    def record(self, event: Event, caller: Caller, done: Done[int]) -> None:
        """`done` gets a list of one: one of OUTCOMES, the best that it did in any run."""
        self.admit(event, caller)
        jobs = [EventJob(event, _AS_BACKEND in caller.rights, caller.address)]
        if event.same_as is None:
            self._batcher.add(jobs, done)
        else:
            self._add_when_linked(jobs, [event], done)

    def record_batch(self, events: list[Event], caller: Caller, done: Done[int]) -> None:
        """The same for each of many. If one is refused, none is stored."""
        trusted = _AS_BACKEND in caller.rights
        for index, event in enumerate(events):
            try:
                self.admit(event, caller, in_batch=True)
            except AllocatorError as error:
                raise in_item(error, index) if len(events) > 1 else error from None
        jobs = [EventJob(event, trusted, caller.address) for event in events]
        if linking := [event for event in events if event.same_as is not None]:
            self._add_when_linked(jobs, linking, done)
        else:
            self._batcher.add(jobs, done)

    def _add_when_linked(self, jobs: list[EventJob], linking: list[Event], done: Done[int]) -> None:
        self._linker.link_all(linking, then(partial(self._batcher.add, jobs, done), done))

    def admit(self, event: Event, caller: Caller, in_batch: bool = False) -> None:
        """Drop stand-in ids such as "undefined", and raise if the event is refused. It stores nothing."""
        if event.same_as is not None:
            event.subject, event.same_as = real_ids(event.subject, event.same_as)
        if is_missing(event.subject):
            if not in_batch:  # a lone event is refused, but in a batch it is tallied as not enrolled
                raise no_id("subject")
            event.subject = NOBODY
        if event.id is not None and is_missing(event.id):
            event.id = None
        if event.timestamp is not None or event.same_as is not None or event.refund_of is not None:
            self._check(event, caller)

    def _check(self, event: Event, caller: Caller) -> None:
        for field, right in _GUARDED_FIELDS.items():
            if getattr(event, field) is not None and right not in caller.rights:
                raise Forbidden(f"`{field}` needs the server token")
        lead = event.timestamp.timestamp() - self._cache.now() if event.timestamp else 0
        if lead > LONGEST_LEAD:
            if lead + self._cache.store.clock.correction <= LONGEST_LEAD:
                # The jump may yet prove right, and a client drops an event that is called invalid.
                raise Unavailable("`timestamp` is ahead, unless a jump of Redis's clock lasts")
            raise Invalid(f"`timestamp` is more than {LONGEST_LEAD // 60} minutes ahead", field="timestamp")

    async def _process(self, jobs: list[EventJob]) -> Sequence[int | Unavailable]:
        refunded = {job.event.event for job in jobs if (job.event.value or 0) < 0 and job.trusted}
        if refunded or self._wide_events():
            await self._route(jobs, refunded)
        else:
            await finish(jobs, self._round_trip)
        if self._cache.recounted:
            self._defer(jobs)
        outcomes = [job.failure or job.outcome for job in jobs]
        for name, outcome in OUTCOMES.items():
            events_by_outcome[name] += outcomes.count(outcome)
        return outcomes

    def _defer(self, jobs: list[EventJob]) -> None:
        """What the counters made of an event says nothing of a metric that they do not count."""
        for job in jobs:
            event = job.event
            if job.outcome != COUNTED and (runs := self._cache.recounted.get(event.event)):
                wanting = [wholly for key, wholly in runs.items() if event.experiment in (None, key)]
                if any(wanting) or (wanting and job.outcome == UNMATCHED):
                    job.outcome = DEFERRED

    async def _route(self, jobs: list[EventJob], refunded: set[str]) -> None:
        """Search first for the events that need it (see event_search.py), and send the others as they are.

        All the events of one name go the same way, which keeps a subject's orders and refunds in order.
        """
        cache = self._cache
        if refunded and not cache.installation.linked:
            # The first link may have been made a moment ago.
            await refresh_for(cache, [job for job in jobs if job.event.event in refunded])
        wide = self._wide_events() & {job.event.event for job in jobs if job.event.experiment is None}
        searched = wide | (refunded & cache.listeners.keys()) if cache.installation.linked else wide
        going = [job for job in jobs if not job.failure]
        # The journal has them all in the order in which they were sent, which a funnel depends on.
        first = [job.journal_part() if job.event.event in searched else job for job in going]
        await finish(first, self._round_trip)
        if searched:
            going = [job for job in going if job.event.event in searched and not job.failure]
            await self._search_and_count(going, wide)

    def _wide_events(self) -> set[str]:
        """The names of the events that so many runs listen to that a search is cheaper than telling all."""
        cache = self._cache
        if self._listeners is not cache.listeners:
            self._listeners = cache.listeners
            self._wide = {
                name
                for name, keys in cache.listeners.items()
                if len(keys) > MOST_LISTENERS or sum(cache.runs[key].counters for key in keys) > CALL_COUNTERS
            }
        return self._wide

    async def _search_and_count(self, jobs: list[EventJob], wide: set[str]) -> None:
        cache = self._cache
        by_run: dict[str, list[EventJob]] = defaultdict(list)
        # By name and whether a refund: how many wide events there were, and how many of them each run took.
        sent = Counter[tuple[str, bool]]()
        found = defaultdict[tuple[str, bool], Counter[str]](Counter)
        unplaced: list[EventJob] = []
        for job, located in zip(jobs, await locate(cache, [job.event for job in jobs]), strict=True):
            event = job.event
            if isinstance(located, Unavailable):
                job.failure = located
                continue
            holders = located.holders
            if event.event in wide and event.experiment is None:
                sent[event.event, event.is_refund] += 1
                found[event.event, event.is_refund].update(holders.keys())
            elif audience := audience_of(cache, event.event, event.experiment):
                # Few listen, so the script may as well tally the runs that lack the subject.
                holders = dict.fromkeys(audience, handle_of(cache.installation.salt, event.subject)) | holders
            else:
                unplaced.append(job)
            for key, handle in holders.items():
                by_run[key].append(job.part(key, handle))
            for key, handle in located.spares if job.trusted else ():
                by_run[key].append(job.part(key, handle, spare=True))

        for (name, is_refund), events in sent.items():
            for key, (metrics, _) in cache.listeners.get(name, {}).items():
                if missed := events - found[name, is_refund][key]:
                    prepared = cache.runs[key]
                    self._misses.add(
                        prepared.run, _refundable(prepared.codec, metrics) if is_refund else metrics, missed
                    )
        # Run by run, so that a batch writes each counter once.
        groups = list(by_run.values())
        for start in range(0, len(groups), RUNS_A_CALL):
            parts = [part for group in groups[start : start + RUNS_A_CALL] for part in group]
            await finish(parts, self._round_trip)
        await finish(unplaced, self._round_trip)


class _EventTrip(RoundTrip[EventJob, Occurrence | Unheard]):
    def __init__(self, cache: ExperimentCache, identities: Identities) -> None:
        super().__init__(cache)
        self._identities = identities

    def plan(self, job: EventJob) -> Sequence[Occurrence | Unheard]:
        """One operation for each run that listens. The first takes the journal's row."""
        event, cache = job.event, self.cache
        journalled = job.journalled and cache.journal and event.subject != NOBODY
        listeners = {} if job.part_of and not job.handle else cache.listeners.get(event.event, {})
        if not listeners and not journalled:
            return ()
        if only := job.experiment or event.experiment:
            listeners = {only: listeners[only]} if only in listeners else {}
        installation, value = cache.installation, event.value
        handle = job.handle or handle_of(installation.salt, event.subject)
        follow_links = installation.linked and not job.handle
        time = milliseconds(event.timestamp.timestamp()) if event.timestamp else None
        ids, occurrences, row = b"", [], None
        if journalled:
            source = source_of(installation.salt, job.address, job.trusted)
            row = EventRow(unpack_subject(handle)[0], event.event, source, value, time, event.experiment)
            if event.id is not None:
                ids = _stored_ids(event.event, event.id, event.refund_of)
                row.id = id_of(ids)
                if event.refund_of is not None:
                    row.refund_of = id_of(ids[ID_BYTES:])
            if event.properties:
                row.properties = {
                    name: one if type(one) is str else as_text(one)
                    for name, one in event.properties.items()
                    if one is not None
                }
        for key, listener in listeners.items():
            prepared, metrics = cache.runs[key], listener.metrics
            codec = prepared.codec
            if value and value < 0 and not (metrics := _refundable(codec, metrics)):
                continue
            event_id = b""
            if event.id is not None and listener.sums:
                event_id = ids = ids or _stored_ids(event.event, event.id, event.refund_of)
            counters = prepared.cells * (len(metrics) + codec.ratios)
            occurrences.append(
                Occurrence(
                    codec,
                    handle,
                    counters,
                    follow_links,
                    metrics,
                    value,
                    event_id,
                    time,
                    job.trusted,
                    row,
                    job.spare,
                )
            )
            row = None
        return occurrences if row is None else (Unheard(handle, row),)

    async def send(self, version: int, operations: list[Occurrence | Unheard]) -> list[Reply]:
        return await self.cache.store.subjects.count(version, operations, self.cache.journal)

    async def follow_links(self, linked: list[Linked[EventJob, Any]]) -> list[EventJob]:
        """Each goes again to the id that has the record or, to be tallied as not enrolled, to its own."""
        found = await self._identities.locate([(one.operation.codec, one.handles.others) for one in linked])
        parts = []
        for one, record in zip(linked, found, strict=True):
            if isinstance(record, Unavailable):
                one.job.fail(record)
            else:
                handle = record.handle if record else one.operation.handle
                parts.append(one.job.part(one.operation.codec.experiment, handle))
        return parts


def _stored_ids(name: str, own: str | int, order: str | int | None) -> bytes:
    return stored_id(name, own) + (b"" if order is None else stored_id(name, order))
