"""How a subject is named and how its draws are made. Stored data depends on all of it."""

from hashlib import sha256
from struct import Struct

HANDLE_BYTES = 12
DRAW_RANGE = 2**64

_two_draws = Struct("<QQ").unpack_from


def handle_of(salt: str, subject: str | int) -> bytes:
    """The name under which a subject is kept. Raw ids are never stored."""
    return sha256(f"{salt}{subject}".encode()).digest()[:HANDLE_BYTES]


def draws(salt: bytes, handle: bytes) -> tuple[int, ...]:
    """Two independent numbers in range(DRAW_RANGE), always the same for a salt and a subject."""
    return _two_draws(sha256(salt + handle).digest())


def threshold(share: float) -> int:
    """A draw below this falls within the share."""
    return int(share * DRAW_RANGE)
