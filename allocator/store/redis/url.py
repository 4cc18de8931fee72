"""A Redis URL, as redis-py's connection options. No message quotes any of it: it may hold a password."""

from ssl import VERIFY_X509_STRICT
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from redis.asyncio.connection import parse_url

from allocator.model.errors import Invalid

OPTIONS = {"db", "username", "password", "client_name"}
SENTINEL_OPTIONS = {"master_name", "sentinel", "sentinel_username", "sentinel_password"}
TLS_OPTIONS = {
    f"ssl_{name}"
    for name in ("ca_certs", "ca_path", "certfile", "keyfile", "password", "cert_reqs", "check_hostname")
} | {"ssl_include_verify_flags", "ssl_exclude_verify_flags"}
ALLOWED = {
    "unix": OPTIONS,
    "redis": OPTIONS | SENTINEL_OPTIONS,
    "rediss": OPTIONS | SENTINEL_OPTIONS | TLS_OPTIONS,
}
SENTINEL_PORT = 26379

Address = tuple[str, int]


class SentinelOptions(NamedTuple):
    """For the case that the URL names a Sentinel."""

    given: bool  # whether the URL says so, by having one of these options
    master_name: str | None
    others: list[Address]
    connection: dict[str, Any]


def options_of(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        # The rest of such a password would be taken for a host, a port or a path.
        if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
            raise Invalid("the Redis URL needs each / ? # and @ of its password percent-encoded")
        given: dict[str, Any] = dict(parse_url(url))
    except Invalid:
        raise
    except ValueError:
        raise Invalid("the Redis URL must be a valid redis://, rediss:// or unix:// URL") from None
    allowed = ALLOWED[parts.scheme]
    if not parse_qs(parts.query).keys() <= allowed:
        raise Invalid(f"the options of a {parts.scheme}:// Redis URL are {', '.join(sorted(allowed))}")
    if parts.scheme != "unix" and parts.path.strip("/") and "db" not in given:
        raise Invalid("the path of the Redis URL must be a database's number")
    # Python 3.13 turned on strict checks of a certificate's form, which an authority made by a plain
    # `openssl req -x509` fails. Like redis-cli, we check the chain, the dates and the name without them.
    if parts.scheme == "rediss" and VERIFY_X509_STRICT not in given.get("ssl_include_verify_flags", ()):
        given.setdefault("ssl_exclude_verify_flags", []).append(VERIFY_X509_STRICT)
    own = {name: value for name, value in given.items() if name not in SENTINEL_OPTIONS}
    return own | {"protocol": 2, "socket_timeout": None, "driver_info": None}


def sentinel_options_of(url: str) -> SentinelOptions:
    query, connection = parse_qs(urlsplit(url).query), options_of(url) | {"db": 0}
    if "sentinel_username" in query or "sentinel_password" in query:
        connection["username"] = query.get("sentinel_username", [None])[0]
        connection["password"] = query.get("sentinel_password", [connection.get("password")])[0]
    if connection.get("password"):
        # A Sentinel without a password refuses `AUTH PASSWORD`, but accepts `AUTH default PASSWORD`.
        connection["username"] = connection.get("username") or "default"
    return SentinelOptions(
        given=not SENTINEL_OPTIONS.isdisjoint(query),
        master_name=query.get("master_name", [None])[0],
        others=[_address(text) for text in query.get("sentinel", ())],
        connection=connection,
    )


def _address(text: str) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text:
            return parts.hostname, parts.port or SENTINEL_PORT
    except ValueError:
        pass
    raise Invalid("each `sentinel` of the Redis URL must be one HOST:PORT")
