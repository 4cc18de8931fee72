"""Who a request is from and what it may do. A route that states no rule is for operators only."""

from hashlib import sha256
from hmac import compare_digest
from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from allocator.model.access import RIGHTS, Right, Role, roles_with
from allocator.model.errors import Forbidden, Unauthorized
from allocator.service.services import Services
from allocator.store.sessions import Sessions
from allocator.web.rate_limit import RateLimit

Headers = tuple[tuple[bytes, bytes], ...]

ANY_ORIGIN: Headers = ((b"access-control-allow-origin", b"*"),)
VARY: Headers = ((b"vary", b"origin"),)

# With these a browser or a proxy answers a password prompt, such as a staging site's, on every request.
PASSWORD_SCHEMES = (b"basic", b"digest", b"negotiate", b"ntlm")


def meant_for_us(authorization: bytes | None) -> bytes | None:
    """The `Authorization` header, unless it holds a password for something in front of this server."""
    if authorization and authorization.partition(b" ")[0].lower() in PASSWORD_SCHEMES:
        return None
    return authorization


class AccessCheck:
    def __init__(self, services: Services) -> None:
        self._services = services
        settings = services.settings
        self._origins = {origin.lower().rstrip("/").encode() for origin in settings.origins}
        self.rate_limit = RateLimit(settings.rate_limit, settings) if settings.rate_limit else None

    def role(self, authorization: bytes | None) -> Role:
        """A wrong token is an error, never a fall to "anyone"."""
        if authorization is None:
            return Role.ANYONE
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() == b"bearer":
            tokens, token = self._services.tokens, token.strip()
            if compare_digest(token, tokens.server.encode()):
                return Role.SERVER
            if compare_digest(token, tokens.admin.encode()):
                return Role.ADMIN
        raise Unauthorized("`Authorization` must be `Bearer` and the server token or the admin token")

    def cors(self, origin: bytes | None) -> Headers:
        """The headers for an open route. Another origin is refused outright: its POST needs no preflight."""
        if not self._origins:
            return ANY_ORIGIN
        if origin is None:
            return VARY
        if origin.lower() not in self._origins:
            raise Forbidden("`Origin` is not one of those that the server was started with")
        return ((b"access-control-allow-origin", origin), *VARY)


AnyConnection = ASGIConnection[Any, Any, Any, Any]

DASHBOARD_HEADER = "x-allocator-dashboard"


def role_of(connection: AnyConnection) -> Role:
    """By the token alone. On a route that anyone may call, an operator's browser is like any other."""
    authorization = dict(connection.scope["headers"]).get(b"authorization")
    role: Role = connection.app.state.access.role(meant_for_us(authorization))
    return role


def sessions_of(services: Services) -> Sessions:
    return Sessions(services.store.redis, services.tokens.admin)


def cookie_name(services: Services) -> str:
    """Cookies ignore ports, so a demo beside a real server needs a name of its own."""
    return f"allocator_session_{sha256(f'cookie{services.cache.installation.salt}'.encode()).hexdigest()[:8]}"


async def signed_in(connection: AnyConnection) -> bool:
    services: Services = connection.app.state.services
    session = connection.cookies.get(cookie_name(services))
    return session is not None and await sessions_of(services).is_open(session)


def require_dashboard(connection: AnyConnection) -> None:
    """Another site can add no header without a CORS preflight, and these routes grant none.

    SameSite alone would trust every subdomain and port of the site, the pages under test among them.
    """
    site = connection.headers.get("sec-fetch-site", "same-origin")
    if DASHBOARD_HEADER not in connection.headers or site != "same-origin":
        raise Forbidden(f"a change by cookie must come from the dashboard itself, with `{DASHBOARD_HEADER}`")


def right_for(handler: BaseRouteHandler) -> Right | None:
    """None if the route is open to anyone."""
    right: Right | None = handler.opt.get("right", Right.ADMINISTER)
    return right


async def guard(connection: AnyConnection, handler: BaseRouteHandler) -> None:
    needed, role = right_for(handler), role_of(connection)
    if needed is None:
        return
    by_cookie = role is Role.ANYONE and await signed_in(connection)
    if by_cookie:
        role = Role.ADMIN  # only the admin token opens a session
    if needed not in RIGHTS[role]:
        error = Unauthorized if role is Role.ANYONE else Forbidden
        raise error(f"this route needs the {roles_with(needed)[0].value} token, in `Authorization: Bearer`")
    if by_cookie and connection.scope.get("method") not in ("GET", "HEAD"):
        require_dashboard(connection)
