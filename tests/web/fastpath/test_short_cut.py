"""The short cut must be invisible: however bytes arrive, the answers are those of plain HTTP/1.1."""

import json
import socket
import time
from contextlib import suppress

import h11
import pytest

from tests.support.trial import Trial


def post(trial, subject, extra=b"", version=b"1.1"):
    body = json.dumps({"experiment": trial.key, "subject": subject}).encode()
    return b"POST /v1/assign HTTP/%b\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (
        version,
        extra,
        len(body),
        body,
    )


def post_with_token(trial, subject):
    return post(trial, subject, b"Authorization: Bearer %b\r\n" % trial.server.server_token.encode())


def exchange(server, pieces, expected):
    """Send the pieces one at a time. Returns the status and body of each answer."""
    answers, rest = [], b""
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(ConnectionError):
            for piece in pieces:
                connection.sendall(piece)
                time.sleep(0.0005)
        while len(answers) < expected:
            parser, body = h11.Connection(h11.CLIENT), b""
            parser.send(h11.Request(method="POST", target="/", headers={"Host": "x"}.items()))
            if rest:
                parser.receive_data(rest)
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    parser.receive_data(connection.recv(65536))
                elif isinstance(event, h11.Response):
                    status = event.status_code
                elif isinstance(event, h11.Data):
                    body += event.data
            answers.append((status, body))
            rest = parser.trailing_data[0]
    return answers


@pytest.mark.parametrize("size", [1, 7, 61, 130, 10_000])
def test_pipelined_requests_are_answered_in_order_however_they_are_cut(server, size):
    trial, health = Trial(server), b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
    first, *rest = (post_with_token(trial, subject) for subject in (1, 1, "", 2))
    stream = first + health + b"".join(rest)
    answers = exchange(server, [stream[at : at + size] for at in range(0, len(stream), size)], 5)
    assert [status for status, _ in answers] == [200, 200, 200, 400, 200]
    reasons = [json.loads(body).get("reason") for _, body in answers]
    assert reasons == ["assigned", None, "returning", None, "assigned"]


def test_whole_requests_that_do_not_wait_for_answers_keep_their_order(server):
    trial = Trial(server)
    answers = exchange(server, [post_with_token(trial, number // 2) for number in range(40)], 40)
    assert [json.loads(body)["reason"] for _, body in answers] == ["assigned", "returning"] * 20


def test_a_body_that_looks_like_a_request_stays_a_body(server):
    trial = Trial(server)
    inner = post(trial, 1)
    head = b"POST /v1/events HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n" % len(inner)
    assert exchange(server, [head, inner, b"\r\n0\r\n\r\n"], 1)[0][0] == 400
    assert trial.counts() == (0, 0)


@pytest.mark.parametrize(
    ("extra", "version", "status"),
    [
        (b"", b"1.0", 200),
        (b"Connection: close\r\n", b"1.1", 200),
        (b"Expect: 100-continue\r\n", b"1.1", 200),
        (b"AUTHORIZATION: Bearer wrong\r\n", b"1.1", 401),
        (b"X-Note: a\nAuthorization: Bearer wrong\r\n", b"1.1", 400),
        (b"Content-Length: 3\r\n", b"1.1", 400),
        (b"Transfer-Encoding: chunked\r\n", b"1.1", 400),
    ],
)
def test_unusual_heads(server, extra, version, status):
    assert exchange(server, [post(Trial(server), 1, extra, version)], 1)[0][0] == status


def test_an_endless_head_is_refused(server):
    pieces = [b"GET /healthz HTTP/1.1\r\n", *[b"X-Padding: %b\r\n" % (b"x" * 4000)] * 17]
    assert exchange(server, pieces, 1)[0][0] == 400
