"""uvicorn's HTTP protocol, with a short cut for small assignments and events.

An ASGI request costs a scope, a task, a timer and two writes, which is more than the assignment itself.
So a plain, whole POST to a hot route goes straight to its handler. Every other request, and any that is
in the least unusual, is given to uvicorn untouched.
"""

import asyncio
import re
from functools import lru_cache
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from allocator.web.exchanges import Target
from allocator.web.gate import Headers
from allocator.web.hot import HotRoutes, Sender, sender_of, target_of

SHORT_CUT_BYTES = 2**14  # for the head, and for the body
LARGEST_HEAD = 2**16
WATCH_SECONDS = 5
HEAD_SECONDS = 15
UNREAD_SECONDS = 30

_PLAIN_POST = re.compile(rb"POST ((?:/[\w-][\w.-]*)+) HTTP/1\.1")
_UNUSUAL = (b"transfer-encoding", b"expect", b"upgrade")


def _finder(*names: bytes) -> re.Pattern[bytes]:
    names += (b"content-length", b"authorization", b"origin", b"user-agent", *_UNUSUAL)
    initials = bytes({name[0] for name in names})  # checked first, which passes over most lines at once
    return re.compile(rb"\n(?=[%b])(?i:%b):.*+" % (initials + initials.upper(), b"|".join(names)))


_WANTED, _WITH_ADDRESS = _finder(), _finder(b"x-forwarded-for")


class _NoCallbacks:
    """httptools only checks the head: a call for each of a browser's headers would take far longer."""

    on_message_begin = on_url = on_header = on_headers_complete = on_body = on_message_complete = None
    on_chunk_header = on_chunk_complete = None


@lru_cache(maxsize=256)
def _read_line(line: bytes) -> Target | None:
    plain = _PLAIN_POST.fullmatch(line)
    return plain and target_of(plain[1].decode())


@lru_cache(maxsize=2048)  # visitors differ in many headers, but seldom in these few
def _read_wanted(*lines: bytes) -> tuple[Sender, int] | None:
    pairs = (line[1:].partition(b":") for line in lines)
    headers = {name.lower(): value.strip() for name, _, value in pairs}
    length = int(headers.get(b"content-length", 0))
    plain = len(headers) == len(lines) and headers.keys().isdisjoint(_UNUSUAL)
    return (sender_of(headers), length) if plain and 0 < length <= SHORT_CUT_BYTES else None


def _read_head(raw: bytes, wanted: re.Pattern[bytes]) -> tuple[Target, tuple[Sender, int]] | None:
    """With the body's length. None unless the short cut applies."""
    target = _read_line(raw[: raw.index(b"\r")])
    if target is None:
        return None
    parser = httptools.HttpRequestParser(_NoCallbacks)
    try:
        parser.feed_data(raw)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    read = parser.should_keep_alive() and _read_wanted(*wanted.findall(raw))
    return (target, read) if read else None


@lru_cache(maxsize=256)
def _template(status: int, headers: Headers) -> bytes:
    lines = b"".join(b"%b: %b\r\n" % header for header in headers).replace(b"%", b"%%")
    return STATUS_LINE[status] + lines + b"%b: %b\r\ncontent-length: %d\r\n\r\n%b"


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._hot: HotRoutes = self.config.app.hot  # type: ignore[union-attr]
        self._wanted = _WITH_ADDRESS if self._hot.limits_rate else _WANTED
        self._held = b""  # the start of a request, or what came while one was being answered
        self._answering = self._closing = False
        self._running: RequestResponseCycle | None = None
        self._parsing = False  # whether uvicorn is in the middle of a request
        self._head_bytes: int | None = None  # how much of a head uvicorn has had, while it is in one
        self._idle = 0  # seconds since the last request began, roughly
        self._unsent = self._unread = 0  # bytes waiting for the client, and for how long it has taken none
        self._watcher = self.loop.call_later(WATCH_SECONDS, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watcher.cancel()
        if self._running:  # of pipelined requests uvicorn tells only the last, and this one would write on
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        if self._held:
            data, self._held = self._held + data, b""
        elif not self._parsing:
            self._idle = 0
        if self._answering:
            self._held = data
            self.flow.pause_reading()
            return
        if (
            not self._parsing
            and (self.cycle is None or self.cycle.response_complete)
            and not self.flow.write_paused
        ):
            size = data.find(b"\r\n\r\n", 0, SHORT_CUT_BYTES) + 4
            head = size > 4 and _read_head(data[:size], self._wanted)
            if head and len(data) - size <= head[1][1]:
                target, (sender, length) = head
                if self.timeout_keep_alive_task:
                    self._unset_keepalive_if_required()
                if len(data) - size < length:
                    self._held = data
                else:
                    self._answering = True
                    self._hot.handle(target, sender, data[size:], self._send, self.client)
                return
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += min(len(data), LARGEST_HEAD // 2)  # the rest may belong to the request before
            if self._head_bytes > LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")

    def _send(self, status: int, headers: Headers, body: bytes) -> None:
        self._answering = False
        transport = self.transport
        if transport.is_closing():
            return
        if self._closing:
            headers += ((b"connection", b"close"),)
        name, date = self.server_state.default_headers[0]
        transport.write(_template(status, headers) % (name, date, len(body), body))
        if self._closing:
            transport.close()
        elif self._held:
            self.flow.resume_reading()
            self.data_received(b"")

    def on_message_begin(self) -> None:
        self._parsing, self._head_bytes = True, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._parsing = False
        super().on_message_complete()

    def _watch(self) -> None:
        """End a connection that is idle, or slow to send or to read. One timer serves all its requests."""
        self._watcher = self.loop.call_later(WATCH_SECONDS, self._watch)
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        self._unread = self._unread + WATCH_SECONDS if 0 < before == self._unsent else 0
        busy = self._answering or not (self.cycle is None or self.cycle.response_complete)
        self._idle = 0 if busy else self._idle + WATCH_SECONDS
        if self._unread >= UNREAD_SECONDS:
            self.transport.abort()  # `close` would wait for the client to read
        elif self._idle > (HEAD_SECONDS if self._held or self._parsing else self.timeout_keep_alive):
            self.transport.close()

    def shutdown(self) -> None:
        self._closing = True
        if not self._answering:
            super().shutdown()
