"""An experiment over time."""

from litestar import Response, get
from litestar.params import FromPath

from allocator.model.history import Focus, History
from allocator.service import views
from allocator.web.routing import Request, Wired, json_response, query_of, spec


@get("/v1/experiments/{key:str}/history", opt=spec(query=Focus, answer=History))
async def history(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """Weights, means and one pair's confidence sequence, at up to 100 points in time."""
    return json_response(await services.analyst.run(views.history_json, key, query_of(request, Focus)))


routes = [history]
