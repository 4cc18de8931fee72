"""A limit on what one address may ask without a token, over all the workers of a server."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from math import ceil
from time import monotonic

from litestar.exceptions import TooManyRequestsException

from allocator.runtime.settings import Settings

PERIOD = 60
MOST_PROXIES = 16
LONGEST_ADDRESS = 64

Peer = tuple[str, int] | None


def parse_address(text: str) -> IPv4Address | IPv6Address:
    """Some proxies add the port: 192.0.2.1:4711, [2001:db8::1]:4711."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    address = ip_address(text)
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


class RateLimit:
    """The generic cell rate algorithm: it keeps one time an address, when its allowance is full again.

    Addresses are hashed to a fixed table, with a key that no caller knows. It has no lock, so workers that
    race may let an extra request through.
    """

    def __init__(self, per_minute: int, settings: Settings) -> None:
        self._per_minute, self._cost = per_minute, PERIOD / per_minute
        self._proxies = settings.trusted_proxies
        self._full_at = settings.allowances.numbers
        self._identify = lru_cache(maxsize=4096)(self._read)

    def _read(self, text: str) -> tuple[int, bool] | None:
        """An address's place in the table, and whether it is a trusted proxy's."""
        try:
            address = parse_address(text)
        except ValueError:
            return None
        # One IPv6 customer has a whole /64.
        place = hash(address.packed[:8]) % len(self._full_at)
        return place, any(address in network for network in self._proxies)

    def _place(self, peer: Peer, forwarded_for: bytes | None) -> int:
        place, trusted = self._identify(peer[0] if peer else "") or (0, False)
        if trusted and forwarded_for:
            # Each proxy appends its own peer. Anything left of the first untrusted address may be made up.
            for hop in reversed(forwarded_for.rsplit(b",", MOST_PROXIES)):
                if not (found := self._identify(hop.strip()[:LONGEST_ADDRESS].decode("latin-1"))):
                    break
                place, trusted = found
                if not trusted:
                    break
        return place

    def charge(self, peer: Peer, forwarded_for: bytes | None) -> None:
        place, now = self._place(peer, forwarded_for), monotonic()
        owed = max(self._full_at[place] - now, 0) + self._cost
        if owed > PERIOD:
            raise TooManyRequestsException(
                f"one address may send {self._per_minute:,} requests a minute without a token",
                headers={"retry-after": str(ceil(owed - PERIOD))},
            )
        self._full_at[place] = now + owed
