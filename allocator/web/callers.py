"""The caller of a Litestar route that assigns."""

from allocator.service.caller import Caller
from allocator.service.crawlers import LONGEST_AGENT
from allocator.web.auth import role_of
from allocator.web.routing import Request


def caller_of(request: Request) -> Caller:
    return Caller(role_of(request), request.headers.get("user-agent", "")[:LONGEST_AGENT])
