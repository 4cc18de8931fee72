"""The ASGI application: the hot routes and CORS, ahead of Litestar."""

import asyncio
from typing import Any

from litestar.exceptions import MethodNotAllowedException
from litestar.types import ASGIApp

from allocator.model.errors import AllocatorError
from allocator.web.bodies import LARGEST_BATCH_BODY, LARGEST_OPEN_BODY, read_body
from allocator.web.gate import Gate, Headers
from allocator.web.hot import ROUTES, HotRoutes, Sender, send_problem

# What a page on another site may call. No other route gets CORS headers.
CROSS_ORIGIN = ("/ofrep/", "/v1/beacon", "/allocator.", "/healthz", "/readyz", "/openapi.json")
EXPOSED: Headers = ((b"access-control-expose-headers", b"etag, retry-after"),)
PREFLIGHT: Headers = (
    (b"access-control-allow-methods", b"GET, POST"),
    (b"access-control-allow-headers", b"authorization, content-type, if-none-match, *"),
    (b"access-control-max-age", b"86400"),
)


class Front:
    def __init__(self, app: ASGIApp, hot: HotRoutes, gate: Gate) -> None:
        self.app, self.hot, self._gate = app, hot, gate

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        path = scope.get("path", "")
        if scope["type"] != "http" or not (path in ROUTES or path.startswith(CROSS_ORIGIN)):
            return await self.app(scope, receive, send)

        headers = dict(scope["headers"])
        sender = Sender.of(headers)
        answer: asyncio.Future[tuple[int, Headers, bytes]] = asyncio.get_running_loop().create_future()
        cors: Headers = ()

        def reply(status: int, headers: Headers, body: bytes) -> None:
            if not answer.done():
                answer.set_result((status, headers, body))

        async def send_with_cors(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *cors, *EXPOSED]
            await send(message)

        try:
            cors = self._gate.cors(sender.origin)
            if scope["method"] == "OPTIONS":
                reply(200, cors + PREFLIGHT, b"")
            elif path not in ROUTES:
                return await self.app(scope, receive, send_with_cors)
            elif scope["method"] != "POST":
                raise MethodNotAllowedException(f"{path} takes POST", headers={"allow": "POST, OPTIONS"})
            else:
                limit = LARGEST_BATCH_BODY if self._gate.role(sender.authorization) else LARGEST_OPEN_BODY
                body = await read_body(receive, headers.get(b"content-length"), limit)
                self.hot.handle(ROUTES[path], sender, body, reply)
        except (AllocatorError, MethodNotAllowedException) as error:
            send_problem(error, cors, reply)

        status, sent, body = await answer
        length = (b"content-length", b"%d" % len(body))
        await send({"type": "http.response.start", "status": status, "headers": [*sent, length]})
        return await send({"type": "http.response.body", "body": body})  # type: ignore[no-any-return]
