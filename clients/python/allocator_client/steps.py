"""One body for a blocking method and its coroutine.

An operation is a generator that does no I/O itself. It yields steps, mostly requests, and is sent each result
or has the error thrown in. `Client` runs the steps by blocking, and `AsyncClient` by awaiting.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextlib import closing, suppress
from functools import update_wrapper
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Protocol, TypeVar, overload

from allocator.model.errors import AllocatorError
from allocator_client.connections import Request
from allocator_client.pools import AsyncConnectionPool, ConnectionPool

P = ParamSpec("P")
T = TypeVar("T")


class Wait(NamedTuple):
    """Wait until the event is set or the time is up."""

    event: Any  # of the pool's `event_type`
    seconds: float


class Shielded(NamedTuple):
    """Steps that other callers depend on. Under asyncio they get a task, so cancelling ours spares them."""

    steps: "Steps[None]"


class Blocking(NamedTuple):
    """A call that blocks, and so must stay off an event loop."""

    call: Callable[[], Any]


Step = Request | Wait | Shielded | Blocking
Steps = Generator[Step, Any, T]


def _run_step(pool: ConnectionPool, step: Step) -> Any:
    match step:
        case Wait():
            return step.event.wait(step.seconds)
        case Shielded():
            return run(pool, step.steps)
        case Blocking():
            return step.call()
    return pool.send(step)


async def _run_step_async(pool: AsyncConnectionPool, step: Step) -> Any:
    match step:
        case Wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(step.seconds):
                    await step.event.wait()
            return None
        case Shielded():
            return pool.start(_run_async(pool, step.steps))
        case Blocking():
            return await asyncio.to_thread(step.call)
    return await pool.send(step)


def run(pool: ConnectionPool, steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                step = steps.send(_run_step(pool, step))
            except AllocatorError as error:
                step = steps.throw(error)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        steps.close()


async def _run_async(pool: AsyncConnectionPool, steps: Steps[T]) -> T:
    with closing(steps):
        try:
            step = next(steps)
            while True:
                try:
                    step = steps.send(await _run_step_async(pool, step))
                except AllocatorError as error:
                    step = steps.throw(error)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]


class _HasPool(Protocol):
    _pool: ConnectionPool


class _HasAsyncPool(Protocol):
    _pool: AsyncConnectionPool


class operation(Generic[P, T]):
    """Makes a generator a method: a plain one on `Client`, a coroutine on `AsyncClient`."""

    def __init__(self, body: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        def blocking(client: _HasPool, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return run(client._pool, body(client, *args, **kwargs))

        async def awaiting(client: _HasAsyncPool, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await _run_async(client._pool, body(client, *args, **kwargs))

        self._methods: dict[type, Any] = {
            ConnectionPool: update_wrapper(blocking, body),
            AsyncConnectionPool: update_wrapper(awaiting, body),
        }

    @overload
    def __get__(self, client: None, owner: Any) -> Callable[..., Any]: ...
    @overload
    def __get__(self, client: _HasPool, owner: Any) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: _HasAsyncPool, owner: Any) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: Any) -> Any:
        return self._methods[owner._pool_type].__get__(client, owner)
