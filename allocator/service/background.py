"""What a process does between its jobs: following Redis, and writing what can wait."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

from allocator.model.errors import Unavailable


async def keep_calling(action: Callable[[], Awaitable[None]], pause_seconds: float) -> None:
    while True:
        await asyncio.sleep(pause_seconds)
        with suppress(Unavailable):  # the connection logs it
            await action()


async def rest(seconds: float, unless: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await unless.wait()


class BackgroundWriter:
    """Runs `write_all` in one task at a time, and hurries it when the worker stops."""

    def __init__(self, write_all: Callable[[], Coroutine[None, None, None]]) -> None:
        self._write_all = write_all
        self._task: asyncio.Task[None] | None = None
        self.closing = asyncio.Event()

    def wake(self) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._write_all())

    async def pause(self, seconds: float) -> None:
        await rest(seconds, self.closing)

    async def close(self) -> None:
        self.closing.set()
        if self._task:
            await self._task
