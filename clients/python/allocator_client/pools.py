"""Pooled connections to one server.

These use httpx's transports without its Client, whose cookies, redirects, proxies and line of log for each
request cost time and could take the token elsewhere. Each transport holds one connection, because httpx's own
pool looks over all its connections and waiting callers for every request.
"""

import asyncio
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import httpx

from allocator_client.wire import RemoteServer, require_success

T = TypeVar("T")

CONNECTIONS = 32
# An idle connection ends before the server's 75 s or a load balancer's 60 s are up, so that it does not close
# under a request. A transport has one caller at a time, so it needs no limit of its own.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=50)


def _transports(kind: Callable[..., T], server: RemoteServer, count: int) -> list[T]:
    return [kind(limits=_LIMITS, verify=server.tls) for _ in range(count)]


class ConnectionPool:
    event_type = threading.Event

    def __init__(self, server: RemoteServer, connections: int = CONNECTIONS) -> None:
        self.server = server
        self._all = _transports(httpx.HTTPTransport, server, connections)
        self._free: queue.LifoQueue[httpx.HTTPTransport] = queue.LifoQueue()
        for transport in self._all:
            self._free.put(transport)

    def send(self, request: httpx.Request) -> httpx.Response:
        try:
            transport = self._free.get(timeout=request.extensions["timeout"]["pool"])
            try:
                response = transport.handle_request(request)
                response.read()
            finally:
                self._free.put(transport)
        except (httpx.RequestError, queue.Empty) as error:
            raise self.server.unreachable(error) from None
        return require_success(request, response)

    def close(self) -> None:
        for transport in self._all:
            transport.close()


class AsyncConnectionPool:
    event_type = asyncio.Event

    def __init__(self, server: RemoteServer) -> None:
        self.server = server
        self._all = _transports(httpx.AsyncHTTPTransport, server, CONNECTIONS)
        self._free = self._all.copy()
        self._semaphore = asyncio.Semaphore(CONNECTIONS)  # first come, first served, which a queue is not
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def send(self, request: httpx.Request) -> httpx.Response:
        try:
            async with asyncio.timeout(request.extensions["timeout"]["pool"]):
                await self._semaphore.acquire()
            transport = self._free.pop()
            try:
                response = await transport.handle_async_request(request)
                await response.aread()
            finally:
                self._free.append(transport)
                self._semaphore.release()
        except (httpx.RequestError, OSError) as error:  # httpx lets an SSLError in a read through
            raise self.server.unreachable(error) from None
        return require_success(request, response)

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        for transport in self._all:
            await transport.aclose()
