"""What a load balancer, Prometheus or a code generator asks."""

from litestar import Response, get
from prometheus_client import generate_latest

from allocator.model.access import Right
from allocator.model.errors import Unavailable
from allocator.model.messages import Probe
from allocator.store.keys import STATE
from allocator.web import openapi
from allocator.web.routing import OPEN, Request, Wired, json_response, spec


@get("/healthz", opt=spec(OPEN, answer=Probe))
async def alive(services: Wired) -> Response[bytes]:
    """Whether this process answers."""
    try:
        _ = services.cache.installation
    except Unavailable:  # this worker has not reached Redis yet, so it has no clock
        return json_response(Probe("ok", None))
    return json_response(Probe("ok", services.cache.now()))


@get("/readyz", opt=spec(OPEN, answer=Probe))
async def ready(services: Wired) -> Response[bytes]:
    """Whether Redis answers too, and takes writes."""
    await services.cache.refresh()
    await services.store.redis.check_writable(STATE)
    warning = (
        "the journal's drain fails or does not keep up: see the log" if services.journal_alarm.on else None
    )
    return json_response(Probe("ok", services.cache.now(), warning))


@get("/openapi.json", opt=spec(OPEN, answer=dict))
async def api_document(request: Request) -> Response[bytes]:
    """This document."""
    state = request.app.state
    if "openapi" not in state:
        state.openapi = openapi.document(request.app)
    return json_response(state.openapi)


@get("/metrics", opt=spec(Right.SCRAPE_METRICS, media_type="text/plain"))
async def metrics(request: Request) -> Response[bytes]:
    """This server's figures, for Prometheus. They need no Redis."""
    return Response(generate_latest(request.app.state.meter), media_type="text/plain; version=0.0.4")


routes = [alive, ready, api_document, metrics]
