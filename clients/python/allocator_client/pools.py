"""Pooled connections to one server."""

import asyncio
import queue
import threading
from collections.abc import Coroutine
from typing import Any

from allocator_client.connections import AsyncConnection, Connection, Request, Response
from allocator_client.wire import RemoteServer, require_success

CONNECTIONS = 32


class ConnectionPool:
    event_type = threading.Event

    def __init__(self, server: RemoteServer, connections: int = CONNECTIONS) -> None:
        self.server = server
        self._all = [Connection(server.address) for _ in range(connections)]
        self._free: queue.LifoQueue[Connection] = queue.LifoQueue()
        for connection in self._all:
            self._free.put(connection)

    def send(self, request: Request) -> Response:
        try:
            connection = self._free.get(timeout=request.timeout)
            try:
                *_, response = connection.stream(request)
            finally:
                self._free.put(connection)
        except (OSError, queue.Empty) as error:
            raise self.server.unreachable(error) from None
        return require_success(request, response)

    def close(self) -> None:
        for connection in self._all:
            connection.close()


class AsyncConnectionPool:
    event_type = asyncio.Event

    def __init__(self, server: RemoteServer) -> None:
        self.server = server
        self._idle: list[AsyncConnection] = []
        self._semaphore = asyncio.Semaphore(CONNECTIONS)  # first come, first served, which a queue is not
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def send(self, request: Request) -> Response:
        try:
            async with asyncio.timeout(request.timeout), self._semaphore:
                connection = self._idle_connection() or await AsyncConnection.open(self.server.address)
                try:
                    response = await connection.send(request)
                finally:
                    if connection.usable:
                        self._idle.append(connection)
                    else:
                        connection.close()
        except OSError as error:
            raise self.server.unreachable(error) from None
        return require_success(request, response)

    def _idle_connection(self) -> AsyncConnection | None:
        while self._idle:
            if (connection := self._idle.pop()).usable:
                return connection
            connection.close()
        return None

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        while self._idle:
            self._idle.pop().close()
