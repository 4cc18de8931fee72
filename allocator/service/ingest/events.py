"""Events, on their way to the runs that listen for them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from allocator.model.access import Caller, Right
from allocator.model.errors import Forbidden, Invalid, Unavailable
from allocator.model.messages import Event
from allocator.model.subject_ids import handle_of, is_missing, real_ids
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.prepared import PreparedRun
from allocator.service.ingest import answer_counts
from allocator.service.ingest.batcher import CALL_COUNTERS, Batcher, Done
from allocator.service.ingest.event_search import audience_of, locate
from allocator.service.ingest.links import Identities
from allocator.service.ingest.not_enrolled import NotEnrolled
from allocator.store.codec import RunCodec, milliseconds, stored_id
from allocator.store.links import linked_handles
from allocator.store.operations import Occurrence
from allocator.store.subjects import COUNTED, DUPLICATE, UNMATCHED, Stale

__all__ = ["COUNTED", "DUPLICATE", "UNMATCHED", "Recorder"]

LONGEST_LEAD = 300  # seconds that a timestamp may be ahead
_GUARDED_FIELDS = {
    "timestamp": Right.RECORD_AS_BACKEND,
    "same_as": Right.LINK_SUBJECTS,
    "refund_of": Right.RECORD_AS_BACKEND,
}
# No subject has this id, so its event is tallied as not enrolled, and does not cost a batch its other events.
NOBODY = ""
MOST_LISTENERS = 20  # with more, an event is sent only to the runs where a search has found its subject
RUNS_A_CALL = 50  # of those, since a script must unpack the description of each


class EventJob:
    __slots__ = ("event", "failure", "outcome", "trusted")

    def __init__(self, event: Event, trusted: bool) -> None:
        self.event, self.trusted, self.outcome = event, trusted, UNMATCHED
        self.failure: Unavailable | None = None


# A job, and where its record has been looked for, the one experiment and handle that are left to do.
EventStep = tuple[EventJob, tuple[str, bytes] | None]


def _refundable(prepared: PreparedRun, metrics: bytes) -> bytes:
    """A refund changes value metrics only."""
    return bytes(m for m in metrics if prepared.run.experiment.metrics[m - 1].type == "value")


class Recorder:
    def __init__(self, cache: ExperimentCache, identities: Identities) -> None:
        self._cache, self._identities = cache, identities
        self._batcher: Batcher[EventJob, int] = Batcher(self._process)
        self._misses = NotEnrolled(cache)
        self._wide: set[str] = set()
        self._listeners: object = None  # those that `_wide` was made from

    async def close(self) -> None:
        await self._misses.close()

    def record(self, events: list[Event], caller: Caller, done: Done[int]) -> None:
        """`done` gets UNMATCHED, DUPLICATE or COUNTED for each event: the best it did in any run."""
        self.admit(events, caller)
        trusted = Right.RECORD_AS_BACKEND in caller.rights
        pairs = [(event.subject, event.same_as) for event in events if event.same_as is not None]
        jobs = [EventJob(event, trusted) for event in events]
        self._batcher.add(jobs, done, (lambda: self._identities.link_all(pairs)) if pairs else None)

    def admit(self, events: list[Event], caller: Caller) -> None:
        """Take out the ids that are none, and raise if any of the events is refused. It stores nothing."""
        for index, event in enumerate(events):
            if event.same_as is not None:
                event.subject, event.same_as = real_ids(event.subject, event.same_as)
            if is_missing(event.subject):
                event.subject = NOBODY
            if event.id is not None and is_missing(event.id):
                event.id = None
            if event.timestamp is not None or event.same_as is not None or event.refund_of is not None:
                self._check(event, caller, f" - at `$[{index}]`" if len(events) > 1 else "")

    def _check(self, event: Event, caller: Caller, where: str) -> None:
        for field, right in _GUARDED_FIELDS.items():
            if getattr(event, field) is not None and right not in caller.rights:
                raise Forbidden(f"`{field}` needs the server token{where}")
        lead = event.timestamp.timestamp() - self._cache.now() if event.timestamp else 0
        if lead > LONGEST_LEAD:
            if lead + self._cache.store.clock.correction <= LONGEST_LEAD:
                # The jump may yet prove right, and a client drops an event that is called invalid.
                raise Unavailable(f"`timestamp` is ahead, unless a jump of Redis's clock lasts{where}")
            raise Invalid(f"`timestamp` is more than {LONGEST_LEAD // 60} minutes ahead{where}")

    async def _process(self, jobs: list[EventJob]) -> Sequence[int | Unavailable]:
        refunded = {job.event.event for job in jobs if (job.event.value or 0) < 0 and job.trusted}
        if refunded or self._wide_events():
            await self._route(jobs, refunded)
        else:
            await self._finish([(job, None) for job in jobs])
        return answer_counts.events([job.failure or job.outcome for job in jobs])

    async def _route(self, jobs: list[EventJob], refunded: set[str]) -> None:
        """All the events of one name go the same way, which keeps a subject's orders and refunds in order."""
        cache = self._cache
        if refunded and not cache.installation.linked:
            # The first link may have been made a moment ago.
            await self._refresh_for([job for job in jobs if job.event.event in refunded])
        wide = self._wide_events() & {job.event.event for job in jobs if job.event.experiment is None}
        searched = wide | (refunded & cache.listeners.keys()) if cache.installation.linked else wide
        going = [job for job in jobs if not job.failure]
        await self._finish([(job, None) for job in going if job.event.event not in searched])
        if searched:
            await self._search_and_count([job for job in going if job.event.event in searched], wide)

    async def _refresh_for(self, jobs: list[EventJob]) -> None:
        """Only these jobs fail with it: the node that holds the experiments may be the only one away."""
        try:
            await self._cache.refresh()
        except Unavailable as error:
            for job in jobs:
                job.failure = error

    def _wide_events(self) -> set[str]:
        """The names of those of which one would be too much for one call."""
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
        by_run: dict[str, list[EventStep]] = defaultdict(list)
        sent, found = Counter[tuple[str, bool]](), defaultdict[tuple[str, bool], Counter[str]](Counter)
        unplaced: list[EventStep] = []
        for job, holders in zip(jobs, await locate(cache, [job.event for job in jobs]), strict=True):
            event = job.event
            if isinstance(holders, Unavailable):
                job.failure = holders
                continue
            if event.event in wide and event.experiment is None:
                sent[event.event, event.is_refund] += 1
                found[event.event, event.is_refund].update(holders.keys())
            elif audience := audience_of(cache, event.event, event.experiment):
                # Few listen, so the script may as well tally the runs that lack the subject.
                holders = dict.fromkeys(audience, handle_of(cache.installation.salt, event.subject)) | holders
            else:
                unplaced.append((job, None))
            for key, handle in holders.items():
                by_run[key].append((job, (key, handle)))

        for (name, is_refund), events in sent.items():
            for key, (metrics, _) in cache.listeners.get(name, {}).items():
                if missed := events - found[name, is_refund][key]:
                    prepared = cache.runs[key]
                    self._misses.add(
                        prepared.run, _refundable(prepared, metrics) if is_refund else metrics, missed
                    )
        # Run by run, so that a batch writes each counter once.
        groups = list(by_run.values())
        for start in range(0, len(groups), RUNS_A_CALL):
            await self._finish([step for steps in groups[start : start + RUNS_A_CALL] for step in steps])
        await self._finish(unplaced)

    async def _finish(self, steps: list[EventStep]) -> None:
        while steps:
            steps = await self._attempt(steps)

    async def _attempt(self, steps: list[EventStep]) -> list[EventStep]:
        """One round trip for as many steps as fit. Returns those that need another."""
        cache = self._cache
        version = cache.installation.version
        operations: list[Occurrence] = []
        sent: list[tuple[EventStep, str]] = []
        unsent, rest, counters = [], [], 0
        for index, step in enumerate(steps):
            # A step is never cut in two: all its operations run, or none does.
            if counters >= CALL_COUNTERS:
                rest = steps[index:]
                break
            if moved := self._plan(step, operations, sent):
                counters += moved
            else:
                unsent.append(step)

        again: list[EventStep] = []
        linked = []
        if operations:
            stale = None
            replies = await cache.store.subjects.count(version, operations)
            for (step, key), operation, reply in zip(sent, operations, replies, strict=True):
                job = step[0]
                if isinstance(reply, int):
                    if reply > job.outcome:
                        job.outcome = reply
                elif isinstance(reply, Stale):
                    stale = reply
                    if not again or again[-1] is not step:
                        again.append(step)
                elif isinstance(reply, Unavailable):
                    job.failure = reply
                else:
                    linked.append((job, key, operation[0], operation[1], linked_handles(reply).others))
            if stale:
                await cache.catch_up(stale.version)
        else:
            await self._refresh_for([job for job, _ in unsent])

        if linked:
            again += await self._follow_links(linked)
        # That nothing listens to an event holds only if the catalog was current.
        return again + (unsent if cache.installation.version != version else []) + rest

    def _plan(self, step: EventStep, operations: list[Occurrence], sent: list[tuple[EventStep, str]]) -> int:
        """Add an operation for each run that listens. Returns about how many counters they can move."""
        job, left = step
        event, cache = job.event, self._cache
        listeners = cache.listeners.get(event.event)
        if not listeners:
            return 0
        only = left[0] if left else event.experiment
        handle = left[1] if left else handle_of(cache.installation.salt, event.subject)
        follow = cache.installation.linked and not left
        value = event.value
        time = milliseconds(event.timestamp.timestamp()) if event.timestamp else None
        event_id, counters = b"", 0
        for key in listeners if only is None else [only] if only in listeners else []:
            prepared, (metrics, sums) = cache.runs[key], listeners[key]
            if value and value < 0:
                metrics = _refundable(prepared, metrics)
                if not metrics:
                    continue
            if sums and not event_id and event.id is not None:
                event_id = stored_id(event.event, event.id)
                if event.refund_of is not None:
                    event_id += stored_id(event.event, event.refund_of)
            operations.append(
                (prepared.codec, handle, metrics, value, event_id if sums else b"", time, job.trusted, follow)
            )
            sent.append((step, key))
            counters += prepared.cells * (len(metrics) + prepared.codec.ratios)
        return counters

    async def _follow_links(
        self, linked: list[tuple[EventJob, str, RunCodec, bytes, list[bytes]]]
    ) -> list[EventStep]:
        found = await self._identities.locate([(codec, others) for _, _, codec, _, others in linked])
        steps: list[EventStep] = []
        for (job, key, _, handle, _), record in zip(linked, found, strict=True):
            if isinstance(record, Unavailable):
                job.failure = record
            else:
                steps.append((job, (key, record.handle if record else handle)))
        return steps
