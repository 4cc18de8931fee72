"""What an experiment leaves out of its results, and why."""

import re
from datetime import datetime
from math import inf
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from allocator.model.errors import Invalid
from allocator.model.fields import Document, require_printable
from allocator.model.subject_ids import HANDLE_BYTES, Id, handle_of
from allocator.model.targeting import Rule

MOST_EXCLUSIONS = 50
MOST_EXCLUDED_SUBJECTS = 1000  # in one exclusion

_HASHED = re.compile(rf"hashed:[0-9a-f]{{{2 * HANDLE_BYTES}}}")

Moment = Annotated[datetime, Meta(tz=True)]
# Two bytes of a keyed hash of the address that a call without a token came from.
Source = Annotated[str, Meta(pattern=r"^[0-9a-f]{4}$(?!\n)")]


class Exclusion(Document, kw_only=True):
    """One of: a period, named `subjects`, a `where` on the attributes at enrolment, or a `source`.

    A period takes the subjects enrolled in it and everyone's events in it. It includes `from` and not `to`,
    and is open at an end that is omitted.
    """

    start: Moment | None = field(default=None, name="from")
    end: Moment | None = field(default=None, name="to")
    subjects: Annotated[list[Id], Meta(min_length=1, max_length=MOST_EXCLUDED_SUBJECTS)] | None = None
    where: Rule | None = None
    source: Source | None = None
    why: Annotated[str, Meta(max_length=500)]

    @property
    def period(self) -> tuple[float, float] | None:
        """In Unix seconds, with an infinity for an open end."""
        if self.start is None and self.end is None:
            return None
        return self.start.timestamp() if self.start else -inf, self.end.timestamp() if self.end else inf

    @property
    def handles(self) -> list[bytes]:
        """The subjects of an exclusion that is `hashed`, as a stored one is."""
        return [bytes.fromhex(str(subject).removeprefix("hashed:")) for subject in self.subjects or ()]

    def hashed(self, salt: str) -> "Exclusion":
        """Without raw ids. Those that are hashed already stay, so that what was read can be written back."""
        if self.subjects is None:
            return self
        ids = {
            subject if _HASHED.fullmatch(subject) else f"hashed:{handle_of(salt, subject).hex()}"
            for subject in map(str, self.subjects)
        }
        return replace(self, subjects=sorted(ids))

    def __post_init__(self) -> None:
        if sum(part is not None for part in (self.period, self.subjects, self.where, self.source)) != 1:
            raise Invalid(
                "an entry of `exclude` is one of: a period (`from`, `to`), `subjects`, `where` or `source`"
            )
        if self.start and self.end and self.end <= self.start:
            raise Invalid(
                f"a period in `exclude` must end after it starts: `to` is {self.end.isoformat()}, "
                f"and `from` is {self.start.isoformat()}"
            )
        if not self.why.strip():
            raise Invalid("an entry of `exclude` must say `why`")
        require_printable("why", self.why)
