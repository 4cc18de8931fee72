"""Concurrent `assign` calls of one client share a request, which costs far more than an item in it.

A call that finds no request in flight goes at once. Those that come meanwhile go together after it.
"""

import asyncio
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from msgspec import Raw

from allocator.client.steps import Shielded, Steps, Wait
from allocator.client.wire import Assignment, Server, encode, read
from allocator.model.errors import AllocatorError, Unavailable

# The share of the timeout spent behind a request that is slow, or whose connection is dead.
PATIENCE = 0.05


def ask(server: Server, items: list[Any], timeout: float) -> Steps[list[Assignment]]:
    """One item too goes as a batch, since there an unknown experiment differs from a wrong URL."""
    answers = read((yield server.request("POST", "/v1/assign/batch", items, timeout)), list[Assignment])
    if len(answers) != len(items):
        raise Unavailable(f"{server.url} gave {len(answers)} answers to {len(items)} requests")
    return answers


class SharedRequest:
    """The calls in one request, each under a ticket of its own."""

    def __init__(self, done: threading.Event | asyncio.Event, open_until: float) -> None:
        self.done, self.open_until = done, open_until
        self.items: dict[object, Raw] = {}
        self.answers: dict[object, Assignment] = {}
        self.error: AllocatorError | None = None  # only of a request that held a single call


class RequestSharing:
    def __init__(
        self, server: Server, timeout: float, signal: Callable[[], threading.Event | asyncio.Event]
    ) -> None:
        self._server, self._timeout, self._signal = server, timeout, signal
        self._lock = threading.Lock()
        self._latest = SharedRequest(signal(), open_until=0)
        self._latest.done.set()

    def assign(self, request: dict[str, Any]) -> Steps[Assignment]:
        item, ticket, now = Raw(encode(request)), object(), monotonic()
        deadline = now + self._timeout
        with self._lock:
            party = ahead = self._latest
            if now >= party.open_until or len(party.items) >= self._server.batch_size:
                party = self._latest = SharedRequest(self._signal(), now + PATIENCE * self._timeout)
            party.items[ticket] = item
        try:
            if party is not ahead:
                yield Shielded(self._send(party, ahead))
            yield Wait(party.done, deadline - monotonic())
        finally:
            party.items.pop(ticket, None)  # A caller who has left before it was sent is not enrolled.
        if answer := party.answers.get(ticket):
            return answer
        if party.error:
            raise party.error
        if not party.done.is_set() or (left := deadline - monotonic()) <= 0:
            raise self._server.unreachable(TimeoutError())
        # A batch fails whole, perhaps through another's mistake. Asking twice enrols nobody twice.
        return (yield from ask(self._server, [item], left))[0]

    def _send(self, party: SharedRequest, ahead: SharedRequest) -> Steps[None]:
        items = {}
        try:
            if not ahead.done.is_set():
                yield Wait(ahead.done, party.open_until - monotonic())
            with self._lock:
                party.open_until, items = 0, party.items.copy()
            if items:
                answers = yield from ask(self._server, list(items.values()), self._timeout)
                party.answers = dict(zip(items, answers, strict=True))
        except AllocatorError as error:
            party.error = error if len(items) == 1 else None
        finally:
            party.open_until = 0
            party.done.set()
