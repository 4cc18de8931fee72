"""What a load balancer or a code generator asks."""

from litestar import Response, get
from msgspec import Struct

from allocator.service.caller import Role
from allocator.web import openapi
from allocator.web.routing import Request, Wired, json_response, spec


class Probe(Struct):
    status: str


@get("/healthz", opt=spec(Role.ANYONE, answer=Probe))
async def alive() -> Response[bytes]:
    """Whether this process answers."""
    return json_response(Probe("ok"))


@get("/readyz", opt=spec(Role.ANYONE, answer=Probe))
async def ready(services: Wired) -> Response[bytes]:
    """Whether Redis answers too."""
    await services.catalog.refresh()
    return json_response(Probe("ok"))


@get("/openapi.json", opt=spec(Role.ANYONE, answer=dict))
async def api_document(request: Request) -> Response[bytes]:
    """This document."""
    state = request.app.state
    if "openapi" not in state:
        state.openapi = openapi.document(request.app)
    return json_response(state.openapi)


routes = [alive, ready, api_document]
