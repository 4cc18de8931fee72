"""Every failure becomes an RFC 9457 problem document here."""

import logging
from http import HTTPStatus
from typing import NamedTuple

from litestar.exceptions import HTTPException
from msgspec import Struct, json

from allocator.model.errors import AllocatorError

MEDIA_TYPE = "application/problem+json"
EXTRA_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}

log = logging.getLogger(__name__)


class Problem(Struct):
    type: str
    title: str
    status: int
    detail: str


class Failure(NamedTuple):
    """The HTTP answer to a request that failed."""

    status: int
    headers: dict[str, str]
    body: bytes


def problem(error: Exception) -> Failure:
    headers = {}
    if isinstance(error, AllocatorError):
        status, detail = error.status, str(error)
    elif isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
    else:
        log.error("A request failed", exc_info=error)
        status, detail = 500, "an unexpected error, which the server has logged"
    body = json.encode(Problem("about:blank", HTTPStatus(status).phrase, status, detail[:1000]))
    return Failure(status, {"content-type": MEDIA_TYPE, **EXTRA_HEADERS.get(status, {}), **headers}, body)
