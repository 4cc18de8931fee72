"""One body for a blocking method and its coroutine.

An operation is a generator that yields steps, mostly requests. It is sent their results, or has the error
thrown in.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextlib import closing, suppress
from functools import update_wrapper
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar, overload

import httpx

from allocator.client.pools import AsyncPool, Pool
from allocator.model.errors import AllocatorError

P = ParamSpec("P")
T = TypeVar("T")


class Wait(NamedTuple):
    """Until the signal is set or the time is up."""

    signal: Any  # made by the pool's `signal`
    seconds: float


class Shielded(NamedTuple):
    """Steps that others depend on. A thread takes them itself; a task, which may be cancelled, does not."""

    steps: "Steps[None]"


class Blocking(NamedTuple):
    """A call that blocks, and so must stay off an event loop."""

    call: Callable[[], Any]


Step = httpx.Request | Wait | Shielded | Blocking
Steps = Generator[Step, Any, T]


def _take(pool: Pool, step: Step) -> Any:
    match step:
        case Wait():
            return step.signal.wait(step.seconds)
        case Shielded():
            return _run(pool, step.steps)
        case Blocking():
            return step.call()
    return pool.send(step)


async def _take_async(pool: AsyncPool, step: Step) -> Any:
    match step:
        case Wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(step.seconds):
                    await step.signal.wait()
            return None
        case Shielded():
            return pool.start(_run_async(pool, step.steps))
        case Blocking():
            return await asyncio.to_thread(step.call)
    return await pool.send(step)


def _run(pool: Pool, steps: Steps[T]) -> T:
    with closing(steps):
        try:
            step = next(steps)
            while True:
                try:
                    step = steps.send(_take(pool, step))
                except AllocatorError as error:
                    step = steps.throw(error)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


async def _run_async(pool: AsyncPool, steps: Steps[T]) -> T:
    with closing(steps):
        try:
            step = next(steps)
            while True:
                try:
                    step = steps.send(await _take_async(pool, step))
                except AllocatorError as error:
                    step = steps.throw(error)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


class _Blocking(Protocol):
    _pool: Pool


class _Awaiting(Protocol):
    _pool: AsyncPool


class operation(Generic[P, T]):
    """Makes a generator a method: a plain one on `Client`, a coroutine on `AsyncClient`."""

    def __init__(self, body: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        def blocking(client: _Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return _run(client._pool, body(client, *args, **kwargs))

        async def awaiting(client: _Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await _run_async(client._pool, body(client, *args, **kwargs))

        self._methods: dict[type, Any] = {
            Pool: update_wrapper(blocking, body),
            AsyncPool: update_wrapper(awaiting, body),
        }

    @overload
    def __get__(self, client: None, owner: Any) -> Callable[..., Any]: ...
    @overload
    def __get__(self, client: _Blocking, owner: Any) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: _Awaiting, owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        return self._methods[owner._pool_type].__get__(client, owner)
