"""The access rule of every Litestar route. A route that states none is for operators only."""

from hashlib import sha256
from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from allocator.model.errors import Forbidden, Unauthorized
from allocator.service.caller import Role
from allocator.service.services import Services
from allocator.store.sessions import Sessions
from allocator.web.gate import meant_for_us

Connection = ASGIConnection[Any, Any, Any, Any]

DASHBOARD_HEADER = "x-allocator-dashboard"


def role_of(connection: Connection) -> Role:
    """By the token alone. On a route that anyone may call, an operator's browser is like any other."""
    authorization = dict(connection.scope["headers"]).get(b"authorization")
    role: Role = connection.app.state.gate.role(meant_for_us(authorization))
    return role


def sessions_of(services: Services) -> Sessions:
    return Sessions(services.store.redis, services.tokens.admin)


def cookie_name(services: Services) -> str:
    """Cookies ignore ports, so a demo beside a real server needs a name of its own."""
    return (
        f"allocator_session_{sha256(f'cookie{services.catalog.installation.salt}'.encode()).hexdigest()[:8]}"
    )


async def signed_in(connection: Connection) -> bool:
    services: Services = connection.app.state.services
    session = connection.cookies.get(cookie_name(services))
    return session is not None and await sessions_of(services).is_open(session)


def require_dashboard(connection: Connection) -> None:
    """Another site can add no header without a CORS preflight, and these routes grant none.

    SameSite alone would trust every subdomain and port of the site, the pages under test among them.
    """
    site = connection.headers.get("sec-fetch-site", "same-origin")
    if DASHBOARD_HEADER not in connection.headers or site != "same-origin":
        raise Forbidden(f"a change by cookie must come from the dashboard itself, with `{DASHBOARD_HEADER}`")


async def guard(connection: Connection, handler: BaseRouteHandler) -> None:
    needed, role = handler.opt.get("access", Role.ADMIN), role_of(connection)
    if role >= needed:
        return
    if role or not await signed_in(connection):
        error = Forbidden if role else Unauthorized
        raise error(f"this route needs the {needed.name.lower()} token, in `Authorization: Bearer`")
    if connection.scope.get("method") not in ("GET", "HEAD"):
        require_dashboard(connection)
