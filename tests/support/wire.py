"""HTTP by the byte, for what no client library would send."""

import socket
import time
from contextlib import suppress
from typing import NamedTuple

import h11


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


def converse(port, pieces, pause=0.0003):
    """Send each piece as a packet, close our half, and give all that comes back."""
    received = b""
    with socket.create_connection(("127.0.0.1", port), timeout=20) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # the server may have had enough
            for piece in pieces:
                connection.sendall(piece)
                time.sleep(pause)
            connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionResetError):
            while more := connection.recv(2**16):
                received += more
    return received


def answers_in(received, method="POST"):
    """As a strict parser reads them. It raises if a byte is left over or missing."""
    answers = []
    while received:
        parser, body = h11.Connection(h11.CLIENT), b""
        parser.send(h11.Request(method=method, target="/", headers=[("host", "x")]))
        parser.receive_data(received)
        parser.receive_data(b"")
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                head = event
            elif isinstance(event, h11.Data):
                body += event.data
        answers.append(Answer(head.status_code, dict(head.headers), bytes(body)))
        received = parser.trailing_data[0]
    return answers
