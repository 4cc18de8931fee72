"""Pooled connections to one server.

These use httpx's transports without its Client, whose cookies, redirects, proxies and line of log for each
request cost time and could take the token elsewhere.
"""

import asyncio
from typing import Any

import httpx

from allocator.client.wire import Server, checked

CONNECTIONS = 32


def _options(server: Server) -> dict[str, Any]:
    # Idle connections go before the server's 5 s are up, so that none closes under a request.
    limits = httpx.Limits(max_connections=CONNECTIONS, keepalive_expiry=4)
    # Loading the certificate authorities takes tens of milliseconds, and plain HTTP has no use for them.
    return {"limits": limits, "verify": server.secure}


class Pool:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._transport = httpx.HTTPTransport(**_options(server))

    def send(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._transport.handle_request(request)
            response.read()
        except httpx.RequestError as error:
            raise self.server.unreachable(error) from None
        return checked(request, response)

    def close(self) -> None:
        self._transport.close()


class AsyncPool:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._transport = httpx.AsyncHTTPTransport(**_options(server))
        # The transport's own queue takes time quadratic in its length, so callers wait here instead.
        self._free = asyncio.Semaphore(CONNECTIONS)

    async def send(self, request: httpx.Request) -> httpx.Response:
        try:
            async with asyncio.timeout(request.extensions["timeout"]["pool"]):
                await self._free.acquire()
            try:
                response = await self._transport.handle_async_request(request)
                await response.aread()
            finally:
                self._free.release()
        except (httpx.RequestError, TimeoutError) as error:
            raise self.server.unreachable(error) from None
        return checked(request, response)

    async def close(self) -> None:
        await self._transport.aclose()
