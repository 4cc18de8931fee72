"""The report of a live experiment."""

from litestar import Response, get
from litestar.params import FromPath

from allocator.model.history import Focus
from allocator.service.reports import report_html
from allocator.web.routing import Request, Wired, query_of, spec


@get("/v1/experiments/{key:str}/report", opt=spec(query=Focus, media_type="text/html"))
async def report(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """One self-contained HTML page, which opens on the given metric and pair of variants."""
    page = await services.slow_analyst.run(report_html, key, query_of(request, Focus))
    headers = {"content-disposition": f'inline; filename="{key}.html"', "x-frame-options": "DENY"}
    return Response(page, media_type="text/html", headers=headers)


routes = [report]
