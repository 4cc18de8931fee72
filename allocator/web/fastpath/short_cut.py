"""A short cut past ASGI for small assignments and events.

An ASGI request costs a scope, a task, a timer and two writes, which is more than the assignment itself.
So a plain, whole POST to a route of the fast path goes straight to its handler. Every other request,
and any that is in the least unusual, takes the ordinary path: connection.py, then asgi.py.
"""

import asyncio
import re
from functools import lru_cache

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from allocator.web.access import Headers, Sender, sender_of
from allocator.web.connection import HttpConnection
from allocator.web.fastpath.handlers import Dispatcher, Target, target_of

SHORT_CUT_BYTES = 2**14  # for the head, and for the body

_PLAIN_POST = re.compile(rb"POST ((?:/[\w-][\w.-]*)+) HTTP/1\.1")
_UNUSUAL = (b"transfer-encoding", b"expect", b"upgrade")


def _header_pattern(*names: bytes) -> re.Pattern[bytes]:
    """A pattern for the header lines that the short cut reads: these, and the ones it always needs."""
    names += (b"content-length", b"authorization", b"origin", b"user-agent", *_UNUSUAL)
    initials = bytes({name[0] for name in names})  # checked first, which passes over most lines at once
    return re.compile(rb"\n(?=[%b])(?i:%b):.*+" % (initials + initials.upper(), b"|".join(names)))


_WANTED, _WITH_ADDRESS = _header_pattern(), _header_pattern(b"x-forwarded-for")


class _NoCallbacks:
    """httptools only checks the head: a call for each of a browser's headers would take far longer."""

    on_message_begin = on_url = on_header = on_headers_complete = on_body = on_message_complete = None
    on_chunk_header = on_chunk_complete = None


@lru_cache(maxsize=256)
def _read_request_line(line: bytes) -> Target | None:
    plain = _PLAIN_POST.fullmatch(line)
    return plain and target_of(plain[1].decode())


@lru_cache(maxsize=2048)  # visitors differ in many headers, but seldom in these few
def _read_headers(*lines: bytes) -> tuple[Sender, int] | None:
    """The sender and the body's length, or None if a header is unusual or repeated."""
    pairs = (line[1:].partition(b":") for line in lines)
    headers = {name.lower(): value.strip() for name, _, value in pairs}
    digits = headers.get(b"content-length", b"0")
    length = int(digits) if len(digits) < 10 else 0  # any number of zeros may lead, and `int` has a limit
    plain = len(headers) == len(lines) and headers.keys().isdisjoint(_UNUSUAL)
    return (sender_of(headers), length) if plain and 0 < length <= SHORT_CUT_BYTES else None


def _read_head(raw: bytes, wanted: re.Pattern[bytes]) -> tuple[Target, tuple[Sender, int]] | None:
    """None unless the short cut applies."""
    target = _read_request_line(raw[: raw.index(b"\r")])
    if target is None:
        return None
    parser = httptools.HttpRequestParser(_NoCallbacks)
    try:
        parser.feed_data(raw)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    read = parser.should_keep_alive() and _read_headers(*wanted.findall(raw))
    return (target, read) if read else None


@lru_cache(maxsize=256)
def _response_template(status: int, headers: Headers) -> bytes:
    """It takes the name and value of the Date header, the body's length, and the body."""
    lines = b"".join(b"%b: %b\r\n" % header for header in headers).replace(b"%", b"%%")
    return STATUS_LINE[status] + lines + b"%b: %b\r\ncontent-length: %d\r\n\r\n%b"


class ShortCutConnection(HttpConnection):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._dispatcher: Dispatcher = self.config.app.dispatcher  # type: ignore[union-attr]
        self._wanted = _WITH_ADDRESS if self._dispatcher.access.behind_proxy else _WANTED

    def _begin_request(self, data: bytes) -> None:
        size = data.find(b"\r\n\r\n", 0, SHORT_CUT_BYTES) + 4
        # Only the ordinary path waits for a client that is behind with reading its answers.
        head = size > 4 and not self.flow.write_paused and _read_head(data[:size], self._wanted)
        if not head:
            return super()._begin_request(data)
        target, (sender, length) = head
        end = size + length
        if len(data) < end:  # this runs again when more has come
            self._held = data
            return None
        self._answering = True
        if len(data) > end:
            self._queue(data[end:])
        return self._dispatcher.handle(target, sender, data[size:end], self._send, self.client)

    def _send(self, status: int, headers: Headers, body: bytes) -> None:
        self._answering = False
        transport = self.transport
        if transport.is_closing():
            return
        if self._closing:
            headers += ((b"connection", b"close"),)
        name, date = self.server_state.default_headers[0]
        transport.write(_response_template(status, headers) % (name, date, len(body), body))
        if self._closing:
            transport.close()
        elif self._held:
            self.loop.call_soon(self._take_queued)
