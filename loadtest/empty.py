"""The ASGI app that does nothing: what uvicorn alone costs."""

from collections.abc import Awaitable, Callable

_START = {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]}
_BODY = {"type": "http.response.body", "body": b"{}"}


async def app(scope: object, receive: object, send: Callable[[object], Awaitable[None]]) -> None:
    await send(_START)
    await send(_BODY)
