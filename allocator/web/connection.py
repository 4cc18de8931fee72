"""A client's connection: uvicorn's HTTP protocol, given one request at a time and held to our limits.

We find where each request ends, and what follows it waits unread until it has been answered. So answers keep
their order, and no byte of one request can be taken for part of another.
"""

import asyncio
import re
import socket
import struct
from functools import partial
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from allocator.model.errors import Invalid
from allocator.web.problems import problem

LARGEST_HEAD = 2**16
WATCH_SECONDS = 5  # between checks of the two limits below, and of the keep-alive
HEAD_SECONDS = 15  # for a client to send a head that it has begun
UNREAD_SECONDS = 30  # for a client to read some of its answer

# A head ends with an empty line, and so does a chunked body. The line may have begun in the packet before.
_EMPTY_LINE, _END_OF_LINE = b"\n\r\n", re.compile(rb"\r?\n")


class _FlowControl(FlowControl):
    """uvicorn resumes reading at every request, which would let a client queue requests without limit."""

    queued = False

    def resume_reading(self) -> None:
        if not self.queued:
            super().resume_reading()


async def _without_chunks(cycle: RequestResponseCycle, app: Any, scope: Any, receive: Any, send: Any) -> None:
    """HTTP/1.0 has no chunks: an answer of unknown length ends where the connection does.

    Until the answer is whole, closing resets the connection, so that half an export cannot pass for all.
    """
    unsized = False

    def reset_on_close(wanted: bool) -> None:
        if not cycle.transport.is_closing():
            linger = struct.pack("ii", wanted, 0)
            cycle.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    async def send_plainly(message: Any) -> None:
        nonlocal unsized
        if message["type"] == "http.response.start":
            if unsized := all(name.lower() != b"content-length" for name, _ in message["headers"]):
                cycle.chunked_encoding = False
                reset_on_close(True)
        elif unsized:
            cycle.expected_content_length = len(message.get("body", b""))
            if not message.get("more_body"):
                reset_on_close(False)
        await send(message)

    await app(scope, receive, send_plainly)


class HttpConnection(HttpToolsProtocol):
    flow: _FlowControl

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _FlowControl(transport)
        self._held = b""  # the start of a request, or what came while one was being answered
        self._parsing = False  # whether the parser is in the middle of a request
        self._in_body = False  # whether it is past that request's head
        self._body_left = 0  # by Content-Length
        self._room = LARGEST_HEAD  # bytes still allowed for the head, or for the framing of a chunk
        self._head_to_reparse = b""  # of a request that asked for an upgrade
        self._answering = False  # whether the application is working on a request
        self._closing = False  # whether the connection ends after this answer
        self._refused = False  # whether it sent bytes that are not HTTP
        self._idle_seconds = 0  # since the last request began, roughly
        self._unsent = 0  # bytes waiting for the client to read them
        self._unread_seconds = 0  # for how long it has read none of them
        self._watcher = self.loop.call_later(WATCH_SECONDS, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watcher.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._held:
            data, self._held = self._held + data, b""
        elif not self._parsing:
            self._idle_seconds = 0
        if self._parsing:
            self._parse(data)
        elif data := data.lstrip(b"\r\n"):  # some clients end a body with a line break that is not part of it
            if self._answering:
                self._queue(data)
            else:
                self._begin_request(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client may close its own half once it has sent a request, and still wait for the answer."""
        if self._parsing or not self._answering:
            return False
        self.shutdown()
        return True

    def shutdown(self) -> None:
        """Close, after the answer that is under way."""
        self._closing = True
        if not self._answering:
            self.transport.close()
        elif self.cycle:
            self.cycle.keep_alive = False

    def _queue(self, data: bytes) -> None:
        """Hold the next request, and read no more, until the current one has been answered."""
        self._held, self.flow.queued = data, True
        self.flow.pause_reading()

    def _take_queued(self) -> None:
        if not self.transport.is_closing():
            self._idle_seconds, self.flow.queued = 0, False
            self.flow.resume_reading()
            self.data_received(b"")

    def _begin_request(self, data: bytes) -> None:
        self._parsing, self._in_body, self._body_left, self._room = True, False, 0, LARGEST_HEAD
        self._parse(data)

    def _parse(self, data: bytes) -> None:
        """The parser does not say where a request ended, so it gets pieces that stop wherever one could."""
        start = 0
        while start < len(data) and self._parsing and not self._refused:
            if self._in_body and self._body_left:
                end = min(len(data), start + self._body_left)
                self._body_left -= end - start
            elif self._room:
                end = min(_next_stop(data, start), start + self._room)
                self._room -= end - start
            else:
                return self.send_400_response(f"the headers are over the limit of {LARGEST_HEAD:,} bytes")
            super().data_received(data[start:end])
            if self._head_to_reparse:
                head, self._head_to_reparse = self._head_to_reparse, b""
                self.parser = httptools.HttpRequestParser(self)
                super().data_received(head)
            start = end
        if start < len(data) and not self._refused:
            self._queue(data[start:])
            if not self._answering:  # it was answered before its body had come
                self.loop.call_soon(self._take_queued)
        return None

    def on_message_begin(self) -> None:
        if not self._parsing:  # a parser that is laxer than `_next_stop` must not begin a second request
            raise Invalid("the request does not end with an empty line")
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_body:  # a trailer, which uvicorn would add to the headers
            return
        if name.lower() == b"content-length":
            value = value.strip().lstrip(b"0") or b"0"  # any number of zeros may lead, and `int` has a limit
            self._body_left = int(value)
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            raise Invalid("this is no proxy")
        if self.parser.should_upgrade():
            # We stay with HTTP/1.1, as a server may. But the parser now expects another protocol and would
            # skip the body, so a new one reads the head again, without the offer.
            lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            request_line = b"%b %b HTTP/%b\r\n" % (method, self.url, version.encode())
            self._head_to_reparse = b"".join([request_line, *lines, b"\r\n"])
            return
        self.expect_100_continue &= version == "1.1"
        super().on_headers_complete()
        self._in_body, self._room = True, LARGEST_HEAD

    def on_body(self, body: bytes) -> None:
        self._room = LARGEST_HEAD
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._head_to_reparse:
            self._parsing = False
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = True
        chunks = cycle.scope["http_version"] == "1.1"
        super()._start_asgi_task(cycle, app if chunks else partial(_without_chunks, cycle, app))

    def on_response_complete(self) -> None:
        self._answering = False
        super().on_response_complete()
        self._unset_keepalive_if_required()  # `_watch` ends idle connections
        if self._held:
            self.loop.call_soon(self._take_queued)

    def send_400_response(self, msg: str) -> None:
        """Refuse bytes that are not HTTP, and all that follows them."""
        self._refused = self._parsing = True
        self._answering = False
        if self._in_body:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
            if self.cycle.response_started:  # a request gets one answer
                return self.transport.close()
        status, headers, body = problem(Invalid(msg))
        headers |= {"content-length": str(len(body)), "connection": "close"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.transport.write(STATUS_LINE[status] + lines.encode() + b"\r\n" + body)
        # Closing with bytes unread would reset the connection, and the client might never see why.
        self.transport.write_eof()
        return self.flow.resume_reading()

    def _watch(self) -> None:
        """End a connection that is idle, or slow to send or to read. One timer serves all its requests."""
        self._watcher = self.loop.call_later(WATCH_SECONDS, self._watch)
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        self._unread_seconds = self._unread_seconds + WATCH_SECONDS if 0 < before == self._unsent else 0
        patience = HEAD_SECONDS if self._held or self._parsing else self.timeout_keep_alive
        if self._unread_seconds >= UNREAD_SECONDS:
            self.transport.abort()  # `close` would wait for the client to read
        elif self._idle_seconds >= patience and not self._answering:
            self.transport.close()
        self._idle_seconds = 0 if self._answering else self._idle_seconds + WATCH_SECONDS


def _next_stop(data: bytes, start: int) -> int:
    """Just past the next empty line, else the end of the data."""
    if line := _END_OF_LINE.match(data, start):
        return line.end()
    found = data.find(_EMPTY_LINE, start)
    return len(data) if found < 0 else found + len(_EMPTY_LINE)
