"""The names that `allocator_client` offers."""

from allocator.model.errors import (
    AllocatorError,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Outdated,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from allocator.model.experiment import Experiment
from allocator.model.status import Status
from allocator_client.backend import AssignArguments
from allocator_client.clients import AsyncClient, Client
from allocator_client.wire import AssignResult

__all__ = [
    "AllocatorError",
    "AssignArguments",
    "AssignResult",
    "AsyncClient",
    "Client",
    "Conflict",
    "Experiment",
    "Forbidden",
    "Invalid",
    "NotFound",
    "Outdated",
    "Status",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
]
