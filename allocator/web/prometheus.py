"""Prometheus metrics. A request only notes its duration; a timer folds the notes into shared memory.

Every series has a fixed place there, so no request can add a label, and a worker's counts outlive it.
"""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from itertools import accumulate, product

from allocator.runtime.shared_memory import SharedMemory
from allocator.service.ingest import answer_counts

Endpoint = tuple[str, str]  # a method and a route's template

OTHER: Endpoint = ("other", "other")
FOLD_SECONDS = 0.2
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, float("inf"))
STATUSES = tuple(map(int, HTTPStatus))

REQUESTS = "allocator_requests_total"
DURATION = "allocator_request_duration_seconds"
TALLIES = (
    ("allocator_assignments_total", "reason", answer_counts.reasons, "Assignments answered"),
    ("allocator_events_total", "outcome", answer_counts.outcomes, "Events accepted"),
)


def family(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}.\n# TYPE {name} {kind}"


class PrometheusMeter:
    def __init__(self, shared: SharedMemory, endpoints: Iterable[Endpoint]) -> None:
        self._shared = shared
        self._endpoints = dict.fromkeys([*sorted(endpoints), OTHER])
        series = [
            *product([REQUESTS], self._endpoints, STATUSES),
            *product([DURATION], self._endpoints, [*BUCKETS, "sum"]),
            *((name, value) for name, _, tally, _ in TALLIES for value in tally),
        ]
        self._places: dict[object, int] = {one: place for place, one in enumerate(series)}
        self._durations: dict[tuple[Endpoint, int], list[float]] = defaultdict(list)
        self._unshared: dict[int, float] = defaultdict(float)

    def durations(self, endpoint: Endpoint, status: int) -> list[float]:
        """Where to append the seconds that an answer took. It stays the same list."""
        return self._durations[endpoint if endpoint in self._endpoints else OTHER, status]

    def _fold(self) -> None:
        unshared, places = self._unshared, self._places
        for (endpoint, status), seconds in self._durations.items():
            if seconds:
                seconds.sort()
                unshared[places[REQUESTS, endpoint, status]] += len(seconds)
                unshared[places[DURATION, endpoint, "sum"]] += sum(seconds)
                below = 0
                for bound in BUCKETS:
                    within = bisect_right(seconds, bound)
                    unshared[places[DURATION, endpoint, bound]] += within - below
                    below = within
                seconds.clear()
        for name, _, tally, _ in TALLIES:
            for value, count in tally.items():
                if count:
                    unshared[places[name, value]] += count
                    tally[value] = 0
        if unshared and self._shared.add(unshared):
            unshared.clear()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async def keep_folding() -> None:
            while True:
                await asyncio.sleep(FOLD_SECONDS)
                self._fold()

        folding = asyncio.create_task(keep_folding())
        try:
            yield
        finally:
            folding.cancel()
            self._fold()

    def lines(self) -> Iterator[str]:
        """The whole server's figures, in Prometheus's text format."""
        self._fold()
        numbers = dict(zip(self._places, self._shared.numbers, strict=False))
        labels = {endpoint: 'method="{}",route="{}"'.format(*endpoint) for endpoint in self._endpoints}

        yield family(REQUESTS, "counter", "Requests answered")
        for endpoint, status in product(labels, STATUSES):
            if count := numbers[REQUESTS, endpoint, status]:
                yield f'{REQUESTS}{{{labels[endpoint]},status="{status}"}} {count:.0f}'

        yield family(DURATION, "histogram", "Time until an answer began")
        for endpoint, label in labels.items():
            counts = list(accumulate(numbers[DURATION, endpoint, bound] for bound in BUCKETS))
            if counts[-1]:
                for bound, count in zip([*BUCKETS[:-1], "+Inf"], counts, strict=True):
                    yield f'{DURATION}_bucket{{{label},le="{bound}"}} {count:.0f}'
                yield f"{DURATION}_sum{{{label}}} {numbers[DURATION, endpoint, 'sum']}"
                yield f"{DURATION}_count{{{label}}} {counts[-1]:.0f}"

        for name, label, tally, meaning in TALLIES:
            yield family(name, "counter", meaning)
            for value in tally:
                yield f'{name}{{{label}="{value}"}} {numbers[name, value]:.0f}'
