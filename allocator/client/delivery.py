"""Posting a batch of events: how many at once, and with their true times if they have been kept waiting."""

import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from allocator.client.pools import Pool
from allocator.client.wire import read
from allocator.model.errors import Unavailable
from allocator.model.messages import Event, Probe, Receipt

LATE = 1.0  # seconds; until then the time of arrival will do
TIMEOUT = 5.0
FIRST_BATCH = 100


class Waiting(NamedTuple):
    event: Event
    since: float  # by the monotonic clock


class BatchSize:
    """How many events the server can take well within the timeout.

    That depends on the experiments that listen, and a batch that is too large would fail for ever.
    """

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self.limit = min(FIRST_BATCH, largest)

    def failed(self, size: int) -> None:
        """Any failure counts, since a proxy or Redis may time out before we do.

        The cut is steep because each further failure may take a whole timeout.
        """
        self.limit = max(1, size // 10)

    def succeeded(self, size: int, seconds: float) -> None:
        if seconds < TIMEOUT / 4:
            self.limit = max(self.limit, min(2 * size, self._largest))


def post(pool: Pool, batch: list[Waiting]) -> None:
    events = [event for event, _ in batch]
    if pool.server.trusted and time.monotonic() - batch[0].since >= LATE:
        now, tick = _server_time(pool), time.monotonic()
        events = [
            replace(event, timestamp=event.timestamp or now - timedelta(seconds=tick - since))
            for event, since in batch
        ]
    read(pool.send(pool.server.request("POST", "/v1/events", events, TIMEOUT)), Receipt)


def _server_time(pool: Pool) -> datetime:
    """The clock that dated the enrolments. Ours, if behind, would date events before them."""
    probe = read(pool.send(pool.server.request("GET", "/healthz", timeout=TIMEOUT)), Probe)
    if probe.time is None:
        raise Unavailable("the server has not reached Redis yet")
    return datetime.fromtimestamp(probe.time, UTC)
