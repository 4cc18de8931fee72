"""Which address a request is from, behind the proxies that are trusted."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

MOST_PROXIES = 16
LONGEST_ADDRESS = 64
REMEMBERED = 4096

Peer = tuple[str, int] | None


def parse_address(text: str) -> IPv4Address | IPv6Address:
    """Some proxies add the port: 192.0.2.1:4711, [2001:db8::1]:4711."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    address = ip_address(text)
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


class Addresses:
    def __init__(self, proxies: tuple[IPv4Network | IPv6Network, ...]) -> None:
        self._proxies = proxies
        self._identify = lru_cache(maxsize=REMEMBERED)(self._read)

    def _read(self, text: str) -> tuple[bytes, bool] | None:
        """An address's bytes, and whether it is a trusted proxy's."""
        try:
            address = parse_address(text)
        except ValueError:
            return None
        # One IPv6 customer has a whole /64.
        return address.packed[:8], any(address in network for network in self._proxies)

    def of(self, peer: Peer, forwarded_for: bytes | None) -> bytes:
        address, trusted = self._identify(peer[0] if peer else "") or (b"", False)
        if trusted and forwarded_for:
            # Each proxy appends its own peer. Anything left of the first untrusted address may be made up.
            for hop in reversed(forwarded_for.rsplit(b",", MOST_PROXIES)):
                if not (found := self._identify(hop.strip()[:LONGEST_ADDRESS].decode("latin-1"))):
                    break
                address, trusted = found
                if not trusted:
                    break
        return address
