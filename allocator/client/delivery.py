"""Posting a batch of events, with their true times if they have been kept waiting."""

import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from allocator.client.pools import Pool
from allocator.client.wire import read
from allocator.model.errors import Unavailable
from allocator.model.messages import Event, Receipt
from allocator.model.probe import Probe

LATE = 1.0  # seconds; until then the time of arrival will do
TIMEOUT = 5.0


class Waiting(NamedTuple):
    event: Event
    since: float  # by the monotonic clock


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
