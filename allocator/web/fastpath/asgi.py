"""The ASGI application: the hot routes, CORS and the timing of requests, ahead of Litestar."""

import asyncio
from time import perf_counter
from typing import Any

from litestar.exceptions import MethodNotAllowedException
from litestar.types import ASGIApp
from litestar.utils import normalize_path

from allocator.model.access import RIGHTS, Right
from allocator.model.errors import AllocatorError
from allocator.web.access import AccessCheck, Headers
from allocator.web.bodies import LARGEST_BATCH_BODY, LARGEST_OPEN_BODY, read_body
from allocator.web.fastpath.dispatch import Dispatcher, Sender, sender_of, target_of
from allocator.web.fastpath.handlers import AssignBatch, RecordEvents, Target, exposed
from allocator.web.problems import problem
from allocator.web.prometheus import PrometheusMeter

# What a page on another site may call. No other route gets CORS headers.
CROSS_ORIGIN = ("/ofrep/", "/v1/beacon", "/allocator.", "/healthz", "/readyz", "/openapi.json")
EXPOSED: Headers = ((b"access-control-expose-headers", b"etag, retry-after"),)
PREFLIGHT: Headers = (
    (b"access-control-allow-methods", b"GET, POST"),
    (b"access-control-allow-headers", b"authorization, content-type, if-none-match, *"),
    (b"access-control-max-age", b"86400"),
)


def headers_of(scope: Any) -> dict[bytes, bytes]:
    """A proxy may add a line of X-Forwarded-For instead of extending the last."""
    hops = [value for name, value in scope["headers"] if name == b"x-forwarded-for"]
    return dict(scope["headers"]) | {b"x-forwarded-for": b",".join(hops)}


def _head_only(send: Any) -> Any:
    """HEAD is answered as GET is, and ends with the head: a stream then stops as if its reader had left."""

    async def send_head(message: Any) -> None:
        if message["type"] == "http.response.start":
            await send(message)
            await send({"type": "http.response.body"})

    return send_head


class FastPathApp:
    def __init__(self, app: ASGIApp, hot: Dispatcher, access: AccessCheck, meter: PrometheusMeter) -> None:
        self.app, self.hot, self._access, self._meter = app, hot, access, meter

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if scope["method"] == "HEAD":
            scope, send = scope | {"method": "GET"}, _head_only(send)

        # As Litestar will read it, or `//ofrep/...` would reach its route without the check of its origin.
        path, method, started = normalize_path(scope["path"]), scope["method"], perf_counter()
        cors: Headers = ()

        def note(status: int) -> None:
            endpoint = (method, scope.get("path_template", path))
            self._meter.durations(endpoint, status).append(perf_counter() - started)

        async def send_for_litestar(message: Any) -> None:
            if message["type"] == "http.response.start":
                note(message["status"])
                if cors:
                    message["headers"] = [*message["headers"], *cors, *EXPOSED]
            await send(message)

        target = target_of(path, scope["query_string"])
        if not (target or path.startswith(CROSS_ORIGIN)):
            return await self.app(scope, receive, send_for_litestar)

        headers = headers_of(scope)
        sender = sender_of(headers)
        answer: asyncio.Future[tuple[int, Headers, bytes]] = asyncio.get_running_loop().create_future()

        def reply(status: int, headers: Headers, body: bytes) -> None:
            if not answer.done():
                answer.set_result((status, headers, body))

        try:
            cors = self._access.cors(sender.origin)
            if method == "OPTIONS":
                note(200)
                reply(200, cors + PREFLIGHT, b"")
            elif not target:
                return await self.app(scope, receive, send_for_litestar)
            elif method != "POST":
                raise MethodNotAllowedException(f"{path} takes POST", headers={"allow": "POST, OPTIONS"})
            else:
                given = await self._body(target, sender, receive, headers.get(b"content-length"))
                self.hot.handle(target, sender, given, reply, scope["client"])
        except (AllocatorError, MethodNotAllowedException) as error:
            status, stated, body = problem(error)
            note(status)
            reply(status, cors + exposed(stated), body)

        status, sent, body = await answer
        length = (b"content-length", b"%d" % len(body))
        await send({"type": "http.response.start", "status": status, "headers": [*sent, length]})
        return await send({"type": "http.response.body", "body": body})  # type: ignore[no-any-return]

    async def _body(
        self, target: Target, sender: Sender, receive: Any, length: bytes | None
    ) -> bytes | Exception:
        try:
            trusted = Right.SEND_LARGE_BATCHES in RIGHTS[self._access.role(sender.authorization)]
            large = trusted and target.route in (AssignBatch, RecordEvents)
            return await read_body(
                receive, length, LARGEST_BATCH_BODY if large else LARGEST_OPEN_BODY, trusted
            )
        except AllocatorError as error:
            return error
