"""Bodies that come in pieces, slowly or never, and values past the limits in docs/http.md."""

import asyncio
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from allocator.model.errors import TooSlow, Unavailable
from allocator.web import bodies
from tests.support.server import ALLOCATOR
from tests.support.trial import TWO, Trial, ok, refused
from tests.support.waiting import wait_for

ROUTES = [
    ("POST /v1/assign", False, bodies.LARGEST_OPEN_BODY),
    ("POST /v1/beacon", False, bodies.LARGEST_OPEN_BODY),
    ("POST /ofrep/v1/evaluate/flags", False, bodies.LARGEST_OPEN_BODY),
    ("POST /session", False, bodies.LARGEST_OPEN_BODY),
    ("POST /v1/plan", True, bodies.LARGEST_OPEN_BODY),
    ("PUT /v1/experiments/large", True, bodies.LARGEST_EXPERIMENT),
    ("POST /v1/events", True, bodies.LARGEST_BATCH_BODY),
]

IMPATIENT = """
from allocator.cli.main import main
from allocator.web import connection
connection.WATCH_SECONDS, connection.UNREAD_SECONDS, connection.HEAD_SECONDS = 0.1, 2, 1
main()
"""


@pytest.mark.parametrize(("route", "with_token", "limit"), ROUTES)
def test_a_large_body_is_refused_before_its_end(server, route, with_token, limit):
    head = f"{route} HTTP/1.1\r\nHost: x\r\nX-Allocator-Dashboard: 1\r\n"
    head += f"Authorization: Bearer {server.admin_token}\r\n" * with_token
    announced = f"Content-Length: {limit + 1}\r\n\r\n"
    endless = f"Transfer-Encoding: chunked\r\n\r\n{2**40:x}\r\n" + " " * (limit + 1)
    for rest in (announced, "Expect: 100-continue\r\n" + announced, endless):
        with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
            connection.sendall((head + rest).encode())
            assert connection.recv(100).startswith(b"HTTP/1.1 413 ")


def test_a_low_limit_of_open_files_does_not_limit_connections(start_server):
    server = start_server(program=("sh", "-c", 'ulimit -S -n 100 && exec "$@"', "sh", *ALLOCATOR))
    with ExitStack() as stack:
        for _ in range(150):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=20))
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 200 ")


def test_a_client_that_stops_sending_or_reading_is_dropped_and_a_slow_one_is_not(start_server):
    server = start_server(program=(sys.executable, "-c", IMPATIENT))
    trial = Trial(server, variants=[{"key": key, "payload": "x" * 16_000} for key in "ab"])
    body = json.dumps([{"experiment": trial.key, "subject": 1}] * 1000)  # its answer has 16 MB
    head = f"POST /v1/assign/batch HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.server_token}\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}"
    last = request.replace("Host", "Connection: close\r\nHost")

    def connect(text):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=20))
        connection.sendall(text.encode())
        return connection

    with ExitStack() as stack:
        stalled = {connect(text).getsockname() for text in (request, request * 3, last, head)}
        slow, received = connect(last), 0
        while piece := slow.recv(2**17):
            received += len(piece)
            time.sleep(len(piece) / 5e6)
        assert received > 16_000_000
        [worker] = server.workers()
        wait_for(lambda: stalled.isdisjoint(connection.raddr for connection in worker.net_connections("tcp")))
    ok(server.anyone.get("/readyz"))
    assert '"error"' not in server.log


def read(receive):
    with ThreadPoolExecutor(1) as pool:  # a browser test may have an event loop running in this thread
        return pool.submit(asyncio.run, bodies.read_body(receive, None, 2**20, False)).result()


def test_a_trickle_is_cut_off_and_so_is_a_flood(monkeypatch):
    async def trickle():
        await asyncio.sleep(0.001)
        return {"type": "http.request", "body": b" ", "more_body": True}

    with monkeypatch.context() as patch:
        patch.setattr(bodies, "BODY_SECONDS", 0.05)
        with pytest.raises(TooSlow):
            read(trickle)
    monkeypatch.setattr(bodies, "MOST_BYTES_ARRIVING", 10)
    with pytest.raises(Unavailable):
        read(trickle)
    assert not any(bodies._arriving.values())


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ('"subject": ' + "9" * 5000, "subject"),
        (f'"subject": "{"x" * 257}"', "subject"),
        ('"subject": 1, "attributes": {"a": 1e999}', "attributes"),
        ('"subject": 1, "attributes": ' + json.dumps(dict.fromkeys(range(101))), "attributes"),
        ('"subject": 1, "attributes": {"a": ' + "[" * 100_000, "attributes"),
        ('"subject": 1, "epoch": ' + "9" * 30, "epoch"),
    ],
    ids=range(6),
)
def test_a_value_past_its_limit_is_named(server, fields, named):
    refused(server.anyone.post("/v1/assign", content=f'{{"experiment": "any", {fields}}}'), 400, named)


@pytest.mark.parametrize("depth", [33, 900, 100_000])
def test_deep_nesting_is_refused(server, key, depth):
    document = json.dumps({"variants": TWO, "metrics": [{"key": "buy"}], "targeting": 0})
    rule = '{"not": ' * depth + '{"attribute": "a", "gt": 1}' + "}" * depth
    payload = '"control", "payload": ' + "[" * depth + "]" * depth
    for body in (document.replace("0", rule), document.replace('"control"', payload)):
        refused(server.admin.put(f"/v1/experiments/{key}", content=body), 400, "nest")
    assert key not in str(ok(server.admin.get("/v1/experiments", params={"after": key[:-1]})))
