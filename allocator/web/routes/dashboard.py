"""The dashboard's page and files. They hold no data, so anyone may fetch them."""

import asyncio

from litestar import Response, get
from litestar.datastructures import CacheControlHeader
from litestar.params import FromPath

from allocator.service.caller import Role
from allocator.web.assets import CONTENT_SECURITY_POLICY, asset
from allocator.web.routing import Request, spec

# A browser keeps each file and asks whether it has changed, so an upgrade never mixes old with new.
REVALIDATE = CacheControlHeader(no_cache=True)


async def _serve(request: Request, name: str) -> Response[bytes]:
    found = await asyncio.to_thread(asset, name)  # compressing Plotly would hold up assignments
    headers = {
        "etag": found.etag,
        "vary": "accept-encoding",
        "content-security-policy": CONTENT_SECURITY_POLICY,
        "referrer-policy": "same-origin",
    }
    if found.etag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers, media_type=found.media_type)
    if "gzip" not in request.headers.get("accept-encoding", ""):
        return Response(found.plain, headers=headers, media_type=found.media_type)
    headers["content-encoding"] = "gzip"
    return Response(found.gzipped, headers=headers, media_type=found.media_type)


@get("/", opt=spec(Role.ANYONE), include_in_schema=False, cache_control=REVALIDATE)
async def page(request: Request) -> Response[bytes]:
    return await _serve(request, "index.html")


@get("/dashboard/{name:str}", opt=spec(Role.ANYONE), include_in_schema=False, cache_control=REVALIDATE)
async def file(request: Request, name: FromPath[str]) -> Response[bytes]:
    return await _serve(request, name)


routes = [page, file]
