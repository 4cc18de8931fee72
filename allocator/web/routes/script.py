"""The browser script, and the one route that only it calls."""

import asyncio
from contextlib import suppress
from typing import Annotated

from litestar import Response, get, post
from litestar.datastructures import CacheControlHeader
from msgspec import Meta

from allocator.model.errors import Forbidden, Invalid
from allocator.model.fields import Document
from allocator.model.messages import LARGEST_OPEN_BATCH, AssignRequest, Event, Receipt
from allocator.service.ingest.batcher import answer_of
from allocator.web.access import caller_of
from allocator.web.assets import script_file
from allocator.web.routing import OPEN, Request, Wired, body_of, json_response, spec

# The tag blocks a page's first paint, so a browser that has the script should not wait to revalidate it.
CACHED = CacheControlHeader(public=True, max_age=3600, stale_while_revalidate=30 * 86400)
ANY_SITE = {"cross-origin-resource-policy": "cross-origin"}


class Beacon(Document):
    assignments: Annotated[list[AssignRequest], Meta(max_length=LARGEST_OPEN_BATCH)]
    event: Event


@get("/allocator.js", opt=spec(OPEN, media_type="text/javascript"), cache_control=CACHED)
async def script(request: Request) -> Response[bytes]:
    """The browser script."""
    return script_file("allocator.js", "text/javascript").response(request, ANY_SITE)


@get("/allocator.d.ts", opt=spec(OPEN, media_type="text/plain"))
async def declarations(request: Request) -> Response[bytes]:
    """The browser script's TypeScript declarations."""
    return script_file("allocator.d.ts", "text/plain").response(request, ANY_SITE)


@post("/v1/beacon", status_code=200, opt=spec(OPEN, body=Beacon, answer=Receipt))
async def beacon(request: Request, services: Wired) -> Response[bytes]:
    """Record assignments and then an event, for a page that may be gone before any answer."""
    sent, caller = await body_of(request, Beacon), caller_of(request)
    # This comes first, so that a refused beacon enrols nobody.
    services.recorder.admit(sent.event, caller)

    async def assign(one: AssignRequest) -> None:
        """On its own: a batch is refused whole, and one refusal must not cost the others or the event."""
        with suppress(Forbidden, Invalid):
            await answer_of(services.assigner.assign, [one], caller)

    await asyncio.gather(*map(assign, sent.assignments))
    await answer_of(services.recorder.record, sent.event, caller)
    return json_response(Receipt(1))


routes = [script, declarations, beacon]
