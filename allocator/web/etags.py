"""Answers that a client need not fetch twice."""

from hashlib import sha256

from litestar import Response

from allocator.web.routing import Request


def tagged(
    request: Request, body: bytes, media_type: str, headers: dict[str, str] | None = None
) -> Response[bytes]:
    """The body under an ETag derived from it, or a 304 if the client has it already."""
    etag = f'"{sha256(body).hexdigest()[:32]}"'
    headers = {"etag": etag, **(headers or {})}
    # A search, because the header may be a list, and a proxy that compresses makes tags weak.
    if etag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, media_type=media_type, headers=headers)
    return Response(body, status_code=200, media_type=media_type, headers=headers)
