"""What has been sent lately, from the journal."""

from litestar import Response, get
from litestar.params import FromPath

from allocator.model.access import Right
from allocator.model.arrivals import Arrival, OneEvent, SeenEvent
from allocator.service.journal.arrivals import arrivals_json, seen_events_json
from allocator.web.routing import Request, Wired, json_response, query_of, spec


@get("/v1/events/seen", opt=spec(Right.EDIT_EXPERIMENTS, query=OneEvent, answer=list[SeenEvent]))
async def seen(request: Request, services: Wired) -> Response[bytes]:
    """The names of the events in the journal, or one of them with its properties."""
    return json_response(await services.slow_analyst.run(seen_events_json, query_of(request, OneEvent).event))


@get(
    "/v1/experiments/{key:str}/arrivals",
    opt=spec(Right.EXPORT_SUBJECTS, query=OneEvent, answer=list[Arrival]),
)
async def arrivals(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """The latest events, each with whether it counted in this experiment, and why not."""
    event = query_of(request, OneEvent).event
    await services.lifecycle.get(key)
    return json_response(await services.slow_analyst.run(arrivals_json, key, event))


routes = [seen, arrivals]
