"""What has been sent lately: the events' names and properties, and what became of each event."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from allocator.model.fields import Name


class OneEvent(Struct, frozen=True):
    event: Name | None = None


class SeenProperty(Struct):
    name: str
    examples: list[str]  # its commonest values among the event's latest


class SeenEvent(Struct, omit_defaults=True):
    event: str
    count: int
    last_received: datetime
    has_values: bool
    with_token: int  # how many of them a backend sent
    properties: list[SeenProperty] | None = None  # only where one event was asked for


class Outcome(Struct, omit_defaults=True):
    metric: str
    result: Literal["counted", "uncounted", "unknown"]
    reason: str | None = None  # why it is not "counted": a code, as a status's `uncounted` has
    why: str | None = None  # the same in words


class Arrival(Struct, omit_defaults=True):
    received: datetime
    event: str
    subject: str  # the beginning of its hash, as in an export
    with_token: bool
    outcomes: list[Outcome]  # one for each of the experiment's metrics that listens
    timestamp: datetime | None = None
    value: float | None = None
    properties: dict[str, str] | None = None
