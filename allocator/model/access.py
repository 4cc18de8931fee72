"""Who may do what, and the ways into the dashboard."""

from enum import Enum, StrEnum, auto
from typing import NoReturn

from msgspec import Struct

from allocator.model.errors import Invalid
from allocator.model.fields import Document


class Right(StrEnum):
    """What a route or a service asks of its caller. Assigning and sending plain events need none."""

    # Use server_only experiments, `force` and `covariates`, add segment values, and learn who took part.
    ASSIGN_AS_BACKEND = auto()
    # Report revenue, refunds and the time of an event, and learn what was counted.
    RECORD_AS_BACKEND = auto()
    LINK_SUBJECTS = auto()
    SEND_LARGE_BATCHES = auto()
    SCRAPE_METRICS = auto()
    READ_EXPERIMENTS = auto()  # definitions and results, but nothing about any one subject
    EDIT_EXPERIMENTS = auto()
    EXPORT_SUBJECTS = auto()
    ERASE_SUBJECTS = auto()
    ADMINISTER = auto()  # the installation's secrets and settings


class Role(Enum):
    """What a token proves. Roles have no order: each has the rights that `RIGHTS` lists."""

    ANYONE = "anyone"
    SERVER = "server"
    ADMIN = "admin"

    __hash__ = object.__hash__  # Enum's own is written in Python, and every request looks up its rights

    def __bool__(self) -> NoReturn:
        raise TypeError("a role is neither true nor false: ask for a right")


RIGHTS: dict[Role, frozenset[Right]] = {
    Role.ANYONE: frozenset(),
    Role.SERVER: frozenset(
        {
            Right.ASSIGN_AS_BACKEND,
            Right.RECORD_AS_BACKEND,
            Right.LINK_SUBJECTS,
            Right.SEND_LARGE_BATCHES,
            Right.SCRAPE_METRICS,
        }
    ),
    Role.ADMIN: frozenset(Right),
}


def roles_with(right: Right | None) -> list[Role]:
    """In the table's order. Every role has None, which is what an open route asks for."""
    return [role for role, rights in RIGHTS.items() if right is None or right in rights]


class Caller(Struct, gc=False):
    rights: frozenset[Right]
    user_agent: str = ""
    address: bytes = b""  # of one without a token. Only its `source_of` is ever stored.


LINK_SECONDS = 15 * 60
SESSION_SECONDS = 14 * 86_400


class SignInLink(Struct):
    code: str
    expires_in: int = LINK_SECONDS

    def under(self, server_url: str) -> str:
        """The code is in the fragment, which browsers send to no server, proxy or log."""
        return f"{server_url}/#sign-in={self.code}"


class Credentials(Document):
    token: str | None = None
    code: str | None = None

    def __post_init__(self) -> None:
        if (self.token is None) == (self.code is None):
            raise Invalid("give the admin `token`, or the `code` of a sign-in link")
