"""An experimentation and bandit server, and its Python client."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from allocator.offline.analysis import analyze as analyze
    from allocator.offline.planning import plan as plan
    from allocator_client import AsyncClient as AsyncClient
    from allocator_client import Client as Client

# A wheel has the client here. Its .pth file says so too, but is not read after `pip install --target`.
if (_bundled := Path(__file__).with_name("_bundled")).is_dir() and str(_bundled) not in sys.path:
    sys.path.append(str(_bundled))

# Loaded on first use, so that a backend which wants the client does not pay for scipy.
_EXPORTS = {
    "AsyncClient": "allocator_client",
    "Client": "allocator_client",
    "analyze": "allocator.offline.analysis",
    "plan": "allocator.offline.planning",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'allocator' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_EXPORTS]
