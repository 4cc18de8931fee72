"""A Redis URL, as redis-py's connection options. No message quotes any of it: it may hold a password."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

from redis.asyncio.connection import parse_url

from allocator.model.errors import Invalid

OPTIONS = {"db", "username", "password", "client_name"}
TLS_OPTIONS = {
    f"ssl_{name}"
    for name in ("ca_certs", "ca_path", "certfile", "keyfile", "password", "cert_reqs", "check_hostname")
}


def options_of(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        # The rest of such a password would be taken for a host, a port or a path.
        if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
            raise Invalid("the Redis URL needs each / ? # and @ of its password percent-encoded")
        given = dict(parse_url(url))
    except Invalid:
        raise
    except ValueError:
        raise Invalid("the Redis URL must be a valid redis://, rediss:// or unix:// URL") from None
    allowed = OPTIONS | TLS_OPTIONS if parts.scheme == "rediss" else OPTIONS
    if not parse_qs(parts.query).keys() <= allowed:
        raise Invalid(f"the options of a {parts.scheme}:// Redis URL are {', '.join(sorted(allowed))}")
    if parts.scheme != "unix" and parts.path.strip("/") and "db" not in given:
        raise Invalid("the path of the Redis URL must be a database's number")
    return given | {"protocol": 2, "socket_timeout": None, "driver_info": None}
