"""One HTTP/1.1 connection, blocking or under asyncio. httptools, which is Node's llhttp, reads the answers.

A general HTTP library spends most of a call's time on what must not happen here anyway: cookies, redirects
and proxy variables could all take the token elsewhere.
"""

import asyncio
import socket
import ssl
import zlib
from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

import httptools
import msgspec

# An idle connection ends before the server's 75 s or a load balancer's 60 s are up, so that it does not close
# under a request.
LONGEST_IDLE = 50.0
READ_BYTES = 65_536


class Address(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None


class Request(msgspec.Struct):
    url: str
    head: bytes  # the request line, and the headers that every request has
    body: bytes
    timeout: float  # seconds: for the whole under asyncio, else for each step
    headers: dict[str, str] = {}

    def encode(self) -> bytes:
        more = "".join([f"{name}: {value}\r\n" for name, value in self.headers.items()]).encode("latin-1")
        return b"%b%bContent-Length: %d\r\n\r\n%b" % (self.head, more, len(self.body), self.body)


class Response(msgspec.Struct):
    status_code: int = 0  # until its head has been read
    fields: list[tuple[bytes, bytes]] = []
    chunks: list[bytes] = []
    complete: bool = False

    @property
    def is_success(self) -> bool:
        return 200 <= self.status_code < 300

    @property
    def headers(self) -> dict[str, str]:
        return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in self.fields}

    @property
    def content(self) -> bytes:
        return b"".join(self.chunks)

    @property
    def text(self) -> str:
        return self.content.decode()

    def json(self) -> Any:
        return msgspec.json.decode(self.content)


class _Reader:
    """Turns one connection's bytes into responses. The parser calls the methods that begin with `on_`."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.expect()

    def expect(self) -> Response:
        self.response = Response()
        self._unzip: Any = None
        self.usable_until = 0.0  # until when the connection may take another request
        return self.response

    def feed(self, data: bytes) -> None:
        """No bytes stand for the connection's end, which is also the end of a body of no stated length."""
        if data:
            try:
                return self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise ConnectionError("what came back is not HTTP") from None
        if self.response.status_code < 200 or {"content-length", "transfer-encoding"} & {
            *self.response.headers
        }:
            raise ConnectionError("the connection closed before the answer was complete")
        self.response.complete = True
        return None

    def on_message_begin(self) -> None:
        if self.response.complete:  # One that nobody asked for, such as a proxy's 408 as it hangs up.
            self.expect()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.response.fields.append((name, value))
        if value == b"gzip" and name.lower() == b"content-encoding":  # some proxies do it unasked
            self._unzip = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)

    def on_headers_complete(self) -> None:
        self.response.status_code = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self.response.chunks.append(self._unzip.decompress(chunk) if self._unzip else chunk)

    def on_message_complete(self) -> None:
        self.response.complete = self.response.status_code >= 200  # after a 1xx, the real answer follows
        if self.response.complete and self._parser.should_keep_alive():
            self.usable_until = monotonic() + LONGEST_IDLE


class Connection:
    """For one caller at a time. It connects when it must, and any failure is an OSError."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._socket: socket.socket | None = None
        self._reader = _Reader()

    def stream(self, request: Request) -> Iterator[Response]:
        """Gives the same response each time that more of it has come."""
        sock = self._idle_socket() or self._connect(request.timeout)
        reader = self._reader
        response = reader.expect()
        try:
            sock.settimeout(request.timeout)
            sock.sendall(request.encode())
            while not response.complete:
                reader.feed(sock.recv(READ_BYTES))
                yield response
        finally:
            if not reader.usable_until:
                self.close()

    def _idle_socket(self) -> socket.socket | None:
        """The socket, unless there is something to read, which says that the server has hung up."""
        if (sock := self._socket) and monotonic() < self._reader.usable_until:
            try:
                sock.settimeout(0)
                sock.recv(1)
            except (BlockingIOError, ssl.SSLWantReadError):
                return sock
            except OSError:
                pass
        self.close()
        return None

    def _connect(self, timeout: float) -> socket.socket:
        host, port, tls = self._address
        sock = socket.create_connection((host, port), timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._socket, self._reader = tls.wrap_socket(sock, server_hostname=host) if tls else sock, _Reader()
        return self._socket

    def close(self) -> None:
        sock, self._socket = self._socket, None
        if sock:
            sock.close()


class AsyncConnection(asyncio.Protocol):
    """Like `Connection`, but it connects once, and `timeout` is left to the caller."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._reader = _Reader()
        self._answered: asyncio.Future[None] | None = None

    @classmethod
    async def open(cls, address: Address) -> "AsyncConnection":
        loop = asyncio.get_running_loop()
        transport, self = await loop.create_connection(cls, address.host, address.port, ssl=address.tls)
        self._transport = transport
        return self

    @property
    def usable(self) -> bool:
        return monotonic() < self._reader.usable_until and not self._transport.is_closing()

    async def send(self, request: Request) -> Response:
        if self._transport.is_closing():
            raise ConnectionError("the connection closed at once")
        response, self._answered = self._reader.expect(), asyncio.get_running_loop().create_future()
        self._transport.write(request.encode())
        await self._answered
        return response

    def data_received(self, data: bytes) -> None:
        if not self._answered or self._answered.done():
            return self.close()
        response = self._reader.response
        try:
            self._reader.feed(data)
        except ConnectionError as error:
            return self._answered.set_exception(error)
        return self._answered.set_result(None) if response.complete else None

    def connection_lost(self, error: Exception | None) -> None:
        if error and self._answered and not self._answered.done():
            self._answered.set_exception(ConnectionError(str(error)))
        self.data_received(b"")

    def close(self) -> None:
        self._transport.abort()
