"""A limit on what one address may ask without a token, over all the workers of a server."""

from math import ceil
from time import monotonic

from litestar.exceptions import TooManyRequestsException

from allocator.runtime.settings import Settings

PERIOD = 60


class RateLimit:
    """The generic cell rate algorithm: it keeps one time an address, when its allowance is full again.

    Addresses are hashed to a fixed table, with a key that no caller knows. It has no lock, so workers that
    race may let an extra request through.
    """

    def __init__(self, per_minute: int, settings: Settings) -> None:
        self._per_minute, self._cost = per_minute, PERIOD / per_minute
        self._full_at = settings.allowances.numbers

    def charge(self, address: bytes) -> None:
        place, now = hash(address) % len(self._full_at), monotonic()
        owed = max(self._full_at[place] - now, 0) + self._cost
        if owed > PERIOD:
            raise TooManyRequestsException(
                f"one address may send {self._per_minute:,} requests a minute without a token",
                headers={"retry-after": str(ceil(owed - PERIOD))},
            )
        self._full_at[place] = now + owed
