"""What a load balancer or a code generator asks."""

from litestar import Response, get

from allocator.model.errors import Unavailable
from allocator.model.probe import Probe
from allocator.service.caller import Role
from allocator.store.keys import STATE
from allocator.web import openapi
from allocator.web.routing import Request, Wired, json_response, spec


@get("/healthz", opt=spec(Role.ANYONE, answer=Probe))
async def alive(services: Wired) -> Response[bytes]:
    """Whether this process answers."""
    try:
        _ = services.catalog.installation
    except Unavailable:  # this worker has not reached Redis yet, so it has no clock
        return json_response(Probe("ok", None))
    return json_response(Probe("ok", services.catalog.now()))


@get("/readyz", opt=spec(Role.ANYONE, answer=Probe))
async def ready(services: Wired) -> Response[bytes]:
    """Whether Redis answers too, and takes writes."""
    await services.catalog.refresh()
    await services.store.redis.check_writable(STATE)
    return json_response(Probe("ok", services.catalog.now()))


@get("/openapi.json", opt=spec(Role.ANYONE, answer=dict))
async def api_document(request: Request) -> Response[bytes]:
    """This document."""
    state = request.app.state
    if "openapi" not in state:
        state.openapi = openapi.document(request.app)
    return json_response(state.openapi)


routes = [alive, ready, api_document]
