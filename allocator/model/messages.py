"""What websites send, and what they get back."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from allocator.model.errors import Invalid
from allocator.model.fields import Document, Key, Name, Number, Share, require_printable

LARGEST_BATCH = 10_000
LARGEST_OPEN_BATCH = 100  # without a token

Id = Annotated[str, Meta(min_length=1, max_length=256)] | int
AttributeValue = Annotated[str, Meta(max_length=2000)] | int | float | bool | None
Reason = Literal[
    "assigned", "returning", "excluded", "paused", "stopped", "forced", "bot", "preview", "unknown_experiment"
]


class AssignRequest(Document, gc=False):
    experiment: Name
    subject: Id
    attributes: Annotated[dict[Name, AttributeValue], Meta(max_length=100)] | None = None
    record: bool = True
    epoch: Annotated[int, Meta(ge=0, le=2**24)] | None = None
    force: Name | None = None
    preview_key: Name | None = None
    user_agent: Annotated[str, Meta(max_length=2000)] | None = None
    covariates: Annotated[dict[Key, Number | None], Meta(max_length=20)] | None = None
    same_as: Id | None = None


class Assignment(Struct, frozen=True, gc=False):
    experiment: str
    variant: str | None
    payload: Any
    reason: Reason
    epoch: int | None


class Event(Document, gc=False):
    subject: Id
    event: Name
    value: Number | None = None
    id: Id | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    experiment: Name | None = None
    same_as: Id | None = None

    def __post_init__(self) -> None:
        require_printable("event", self.event)
        if self.id is None and self.value is not None and self.value < 0:
            raise Invalid("a negative `value` is a refund, and needs an `id` of its own")


class Receipt(Struct, omit_defaults=True):
    """The totals are for callers with a token: they would tell a stranger who had bought."""

    accepted: int
    counted: int | None = None
    duplicate: int | None = None
    unmatched: int | None = None


class Link(Document):
    subject: Id
    same_as: Id


class Erasure(Document):
    subject: Id


class Stop(Document):
    winner: Name | None = None


class Holdout(Document):
    share: Share


class Tokens(Struct):
    admin: str
    server: str
    webhook_secret: str
