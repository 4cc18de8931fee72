"""Where events will count, found before any is sent.

An event usually goes to every run that listens, in one call. That is wasteful where many listen and few have
the subject, and it cannot take a refund to whichever of a subject's ids placed the order.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from allocator.model.errors import Unavailable
from allocator.model.messages import Event
from allocator.model.subject_ids import handle_of
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.ingest.round_trip import retry_while_stale
from allocator.store.codec import stored_id
from allocator.store.search import Hits, Search, Sought, search_all

Holders = dict[str, bytes]  # by experiment: the handle whose record takes an event


class Located(NamedTuple):
    holders: Holders
    # The subject's other records, by experiment, where a refund must wait too: its order may come to any.
    spares: Sequence[tuple[str, bytes]] = ()


class Audience(NamedTuple):
    event: str
    experiment: str | None  # the one that the event is for, if it names one


class Query(NamedTuple):
    handle: bytes
    audience: Audience
    sought: Sought = Sought.RECORD
    id: bytes = b""  # of the order or refund


async def locate(cache: ExperimentCache, events: Sequence[Event]) -> list[Located | Unavailable]:
    return await retry_while_stale(cache, lambda: _Locator(cache).locate(events))


def _refund_queries(event: Event, records: list[Query]) -> list[Query]:
    """What decides which of a subject's records takes a refund, the most decisive first."""
    if not event.is_refund or len(records) == 1:
        return []
    if event.refund_of is not None:
        sought = [(Sought.ORDER, stored_id(event.event, event.refund_of))]
    else:
        # A retry must go where the first try went, though that may have left no balance there.
        sought = [(Sought.REFUND, stored_id(event.event, str(event.id))), (Sought.BALANCE, b"")]
    return [Query(record.handle, record.audience, what, id) for what, id in sought for record in records]


def audience_of(cache: ExperimentCache, event: str, only: str | None) -> list[str]:
    listeners = cache.listeners.get(event, {})
    return list(listeners) if only is None else [only] if only in listeners else []


class _Locator:
    """For one batch. Each subject is looked for once, however many events it has."""

    def __init__(self, cache: ExperimentCache) -> None:
        self._cache, self._runs, self._installation = cache, cache.runs, cache.installation
        self._experiments: dict[Audience, list[str]] = {}
        self._hits: dict[Query, Hits] = {}

    async def locate(self, events: Sequence[Event]) -> list[Located | Unavailable]:
        audiences = [Audience(event.event, event.experiment) for event in events]
        self._experiments = {one: audience_of(self._cache, *one) for one in set(audiences)}
        own = [
            Query(handle_of(self._installation.salt, event.subject), audience)
            for event, audience in zip(events, audiences, strict=True)
        ]
        await self._search(own)

        # An id's own record comes first, then those of its other ids in the order in which it met them.
        records = [[one, *(Query(other, one.audience) for other in self._hits[one].others)] for one in own]
        refunds = [_refund_queries(event, queries) for event, queries in zip(events, records, strict=True)]
        # Balances are read first, so a retry that sees what its first try took also sees that try's id.
        wanted = (query for queries in (*records, *refunds) for query in queries)
        await self._search(sorted(wanted, key=lambda query: query.sought))

        holders = [self._first_of(queries) for queries in records]
        # Orders that are not stored yet, by handle, event and id. The id None stands for any order.
        in_this_batch: dict[tuple[bytes, str, str | None], Holders] = {}
        for event, query, found in zip(events, own, holders, strict=True):
            if not isinstance(found, Unavailable):
                if event.id is not None:
                    in_this_batch[query.handle, event.event, str(event.id)] = found
                if (event.value or 0) > 0:
                    in_this_batch[query.handle, event.event, None] = found
        located: list[Located | Unavailable] = []
        for event, found, ids, queries in zip(events, holders, records, refunds, strict=True):
            stored = self._first_of(queries)
            if isinstance(stored, Unavailable):
                located.append(stored)
            elif isinstance(found, Unavailable):
                located.append(found)
            else:
                # A refund goes where its order is, or is about to be.
                order = None if event.refund_of is None else str(event.refund_of)
                for query in queries:
                    stored = in_this_batch.get((query.handle, event.event, order), {}) | stored
                found = {key: stored.get(key, handle) for key, handle in found.items()}
                spares = [] if order is None else self._records_of(ids)
                located.append(
                    Located(
                        found, [(key, one) for key, one in spares if key not in stored and one != found[key]]
                    )
                )
        return located

    def _records_of(self, ids: list[Query]) -> list[tuple[str, bytes]]:
        experiments = self._experiments[ids[0].audience]
        return [(experiments[at], one.handle) for one in ids for at in self._hits[one].positions]

    async def _search(self, queries: Iterable[Query]) -> None:
        new = [query for query in dict.fromkeys(queries) if query not in self._hits]
        codecs = {one: [self._runs[key].codec for key in keys] for one, keys in self._experiments.items()}
        metrics = {one: self._metrics(*one) for one in {(query.audience, query.sought) for query in new}}
        searches = [
            Search(handle, codecs[audience], sought, id, metrics[audience, sought])
            for handle, audience, sought, id in new
        ]
        found = await search_all(self._cache.store.redis, self._installation.version, searches)
        self._hits.update(zip(new, found, strict=True))

    def _metrics(self, audience: Audience, sought: Sought) -> list[int]:
        """For each experiment, the bits of the value metrics that listen to the event."""
        if sought == Sought.RECORD:
            return []
        bits = []
        for key in self._experiments[audience]:
            metrics = self._runs[key].run.counted_metrics
            values = {
                at: metric
                for at, metric in enumerate(metrics)
                if metric.kind.adds_values and metric.event_name == audience.event
            }
            # A refund goes to the linked id that has money to take back. A stranger can fake that in a metric
            # that is open to browsers, so the metrics that need a token decide, if there are any.
            guarded = [at for at, one in values.items() if one.needs_token and sought == Sought.BALANCE]
            bits.append(sum(1 << at for at in guarded or values))
        return bits

    def _first_of(self, queries: list[Query]) -> Holders | Unavailable:
        """A cluster node that is away matters only if an experiment is still without a holder."""
        holders: Holders = {}
        for query in queries:
            hits, experiments = self._hits[query], self._experiments[query.audience]
            if len(holders) == len(experiments):
                break
            if hits.failure:
                return hits.failure
            holders = {experiments[position]: query.handle for position in hits.positions} | holders
        return holders
