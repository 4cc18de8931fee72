"""An experimentation and bandit server, and its Python client."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from allocator.client.clients import AsyncClient as AsyncClient
    from allocator.client.clients import Client as Client
    from allocator.offline.analysis import analyze as analyze
    from allocator.offline.planning import plan as plan

# Loaded on first use, so that a backend which wants the client does not pay for scipy.
_EXPORTS = {
    "AsyncClient": "allocator.client.clients",
    "Client": "allocator.client.clients",
    "analyze": "allocator.offline.analysis",
    "plan": "allocator.offline.planning",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'allocator' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_EXPORTS]
