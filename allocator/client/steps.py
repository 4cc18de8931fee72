"""One body for a blocking method and its coroutine.

An operation is a generator that yields requests and is sent their responses, or has the error thrown in.
"""

from collections.abc import Callable, Coroutine, Generator
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

import httpx

from allocator.client.pools import AsyncPool, Pool
from allocator.model.errors import AllocatorError

P = ParamSpec("P")
T = TypeVar("T")
Steps = Generator[httpx.Request, httpx.Response, T]


class _Blocking(Protocol):
    _pool: Pool


class _Awaiting(Protocol):
    _pool: AsyncPool


class operation(Generic[P, T]):
    """Makes a generator a method: a plain one on `Client`, a coroutine on `AsyncClient`."""

    def __init__(self, body: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        def blocking(client: _Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
            steps = body(client, *args, **kwargs)
            try:
                request = next(steps)
                while True:
                    try:
                        request = steps.send(client._pool.send(request))
                    except AllocatorError as error:
                        request = steps.throw(error)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]

        async def awaiting(client: _Awaiting, /, *args: P.args, **kwargs: P.kwargs) -> T:
            steps = body(client, *args, **kwargs)
            try:
                request = next(steps)
                while True:
                    try:
                        request = steps.send(await client._pool.send(request))
                    except AllocatorError as error:
                        request = steps.throw(error)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]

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
