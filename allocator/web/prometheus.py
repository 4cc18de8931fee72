"""Prometheus metrics. A request only notes its duration; a timer folds the notes into shared memory.

Every series has a fixed place there, so no request can add a label, and a worker's counts outlive it.
prometheus-client writes the text. Its own counters can be shared only through files, and take a lock a call.
"""

import asyncio
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from itertools import accumulate, product
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from allocator.model.experiment import State
from allocator.runtime.shared_memory import SharedMemory
from allocator.service.ingest.assign import assignments_by_reason
from allocator.service.ingest.events import events_by_outcome
from allocator.service.services import Services

Endpoint = tuple[str, str]  # a method and a route's template

OTHER: Endpoint = ("other", "other")
FOLD_SECONDS = 0.2
BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, float("inf"))
STATUSES = tuple(map(int, HTTPStatus))

REQUESTS = "allocator_requests_total"
DURATION = "allocator_request_duration_seconds"
TALLIES = (
    ("allocator_assignments_total", "reason", assignments_by_reason, "Assignments answered."),
    ("allocator_events_total", "outcome", events_by_outcome, "Events accepted."),
)


class PrometheusMeter:
    def __init__(self, shared: SharedMemory, endpoints: Iterable[Endpoint], services: Services) -> None:
        self._shared, self._cache, self._alarm = shared, services.cache, services.journal_alarm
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

    def collect(self) -> Iterator[Metric]:
        """The whole server's figures. This method makes the meter a collector for prometheus-client."""
        self._fold()
        numbers = dict(zip(self._places, self._shared.numbers, strict=False))

        requests = CounterMetricFamily(REQUESTS, "Requests answered.", labels=["method", "route", "status"])
        for endpoint, status in product(self._endpoints, STATUSES):
            if count := numbers[REQUESTS, endpoint, status]:
                requests.add_metric([*endpoint, str(status)], count)
        yield requests

        durations = HistogramMetricFamily(DURATION, "Time until an answer began.", labels=["method", "route"])
        for endpoint in self._endpoints:
            counts = list(accumulate(numbers[DURATION, endpoint, bound] for bound in BUCKETS))
            if counts[-1]:
                buckets = list(zip([*map(str, BUCKETS[:-1]), "+Inf"], counts, strict=True))
                durations.add_metric(endpoint, buckets, numbers[DURATION, endpoint, "sum"])
        yield durations

        for name, label, tally, meaning in TALLIES:
            answers = CounterMetricFamily(name, meaning, labels=[label])
            for value in tally:
                answers.add_metric([value], numbers[name, value])
            yield answers

        states = Counter(prepared.run.state for prepared in self._cache.experiments.values())
        experiments = GaugeMetricFamily(
            "allocator_experiments", "Experiments, which all servers on one Redis share.", labels=["state"]
        )
        for state in get_args(State):
            experiments.add_metric([state], states[state])
        yield experiments

        if self._cache.journal:
            alarm = self._alarm
            for name, figure, meaning in (
                ("alarm", alarm.on, "1 while the journal's drain fails or does not keep up."),
                ("lag_seconds", alarm.lag, "How far the journal's files are behind."),
                ("backlog_bytes", alarm.backlog, "What waits in Redis for the drain."),
                ("size_bytes", alarm.size, "The size of the journal's files."),
            ):
                yield GaugeMetricFamily(f"allocator_journal_{name}", meaning, value=float(figure))
