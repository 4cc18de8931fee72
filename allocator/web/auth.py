"""The access rule of every Litestar route. A route that states none is for operators only."""

from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from allocator.model.errors import Forbidden, Unauthorized
from allocator.service.caller import Role


def role_of(connection: ASGIConnection[Any, Any, Any, Any]) -> Role:
    authorization = connection.headers.get("authorization")
    role: Role = connection.app.state.gate.role(
        None if authorization is None else authorization.encode("latin-1")
    )
    return role


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    needed, role = handler.opt.get("access", Role.ADMIN), role_of(connection)
    if role < needed:
        error = Forbidden if role else Unauthorized
        raise error(f"this route needs the {needed.name.lower()} token, in `Authorization: Bearer`")
