"""Which texts are ids, how an id is hashed, and how its draws are made. Stored data depends on the hashes."""

from functools import lru_cache
from hashlib import blake2s, sha256
from struct import Struct
from typing import Annotated

from msgspec import Meta

from allocator.model.errors import Invalid

HANDLE_BYTES = 12
DRAW_RANGE = 2**64
LONGEST_ID = 256

_two_draws = Struct("<QQ").unpack_from


def handle_of(salt: str, subject: str | int) -> bytes:
    """The name under which a subject is kept. Raw ids are never stored."""
    return sha256(f"{salt}{subject}".encode()).digest()[:HANDLE_BYTES]


@lru_cache(maxsize=4096)
def source_of(salt: str, address: bytes, is_backend: bool) -> int | None:
    """Two bytes of a keyed hash: enough to tell one sender from the crowd, and too few to tell who it is.

    A backend has none, since it speaks for everyone.
    """
    if is_backend:
        return None
    return int.from_bytes(blake2s(address, digest_size=2, key=salt.encode()[:32]).digest())


def draws(salt: bytes, handle: bytes) -> tuple[int, ...]:
    """Two independent numbers in range(DRAW_RANGE), always the same for a salt and a subject."""
    return _two_draws(sha256(salt + handle).digest())


def threshold(share: float) -> int:
    """A draw below this falls within the share."""
    return int(share * DRAW_RANGE)


# Taken for an id, "undefined" would make one subject of all who have none, and one order of all their orders.
Id = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)] | int
OptionalId = Annotated[str, Meta(max_length=LONGEST_ID)] | int | None

# Spaces of any width, and what printers put around a null: "null", <nil>, (null), [object Object], {}.
_AROUND = " \t\n\v\f\r\x00\xa0\u200b\u3000\ufeff\"'`<>()[]{}#"

# In lower case, and with that stripped. 0 is not among them: many sites number their users from there.
_STAND_INS = frozenset(
    {
        *("", "undefined", "undef", "null", "nullptr", "none", "nil", "nothing", "missing", "false"),
        *("nan", "na", "n/a", "nat", "\\n"),  # numbers, R, pandas, and the \N of a database's dump
        *("object object", "object undefined", "object null", "object promise"),  # JavaScript
        *("no value", "%!s(<nil", "%!d(<nil", "%!s(*string=<nil"),  # Go
        *("optional.empty", "optional(nil"),  # Java and Swift
        *("00000000-0000-0000-0000-000000000000", "0" * 32, "0" * 24),  # the nil UUID, and MongoDB's id
        *("anonymous", "anonymoususer", "guest", "unknown", "not set"),  # what all who are signed out share
    }
)


def is_missing(given: object) -> bool:
    return given.strip(_AROUND).lower() in _STAND_INS if isinstance(given, str) else given is None


def no_id(field: str) -> Invalid:
    return Invalid(
        f"`{field}` is no id, but what a program sends when it has none, such as 'undefined'", field=field
    )


def real_ids(subject: str | int, same_as: str | int | None) -> tuple[str | int, str | int | None]:
    """The two without whichever is missing. A guest's purchase, say, then counts under the cookie's id."""
    if same_as is None or is_missing(same_as):
        return subject, None
    return (same_as, None) if is_missing(subject) else (subject, same_as)
