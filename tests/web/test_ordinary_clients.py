"""What browsers, proxies, monitors and command-line tools send without being asked to."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from allocator.web.connection import LARGEST_HEAD
from tests.support.trial import Trial, ok, people, refused
from tests.support.waiting import wait_for
from tests.support.wire import answers_in, converse

BASIC = {"authorization": "Basic c3RhZ2luZzpzZWNyZXQ="}

SCALED_DOWN = """
from allocator.cli.main import main
from allocator.web import bodies, connection
bodies.MOST_BYTES_ARRIVING, connection.WATCH_SECONDS = 2**20, 0.1
main()
"""


def head(server, line, extra=""):
    return f"{line}\r\nHost: x\r\nAuthorization: Bearer {server.admin_token}\r\n{extra}\r\n".encode()


@pytest.mark.extra
def test_curl_offering_http_2(server):
    trial = Trial(server)
    body = json.dumps({"experiment": trial.key, "subject": 1})
    url = f"{server.url}/v1/assign"
    printed = subprocess.check_output(["curl", "-sS", "--noproxy", "*", "--http2", "-d", body, url, url])
    assert printed.count(b'"variant"') == 2
    assert trial.counts() == (1, 0)


def test_head_is_get_without_the_body(server):
    trial = Trial(server)
    for path in ("/healthz", "/", "/allocator.js", "/nowhere", trial.path, "/v1/assign"):
        for client in (server.anyone, server.admin):
            got, asked = client.get(path), client.head(path)
            assert (asked.status_code, asked.content) == (got.status_code, b"")
            for name in ("content-type", "etag", "cache-control", "access-control-allow-origin"):
                assert asked.headers.get(name) == got.headers.get(name)
    assert int(server.anyone.head("/allocator.js").headers["content-length"]) > 1000


def test_head_of_a_stream_ends_and_frees_what_it_started(server):
    trial = Trial(server)
    asking = [head(server, f"HEAD {trial.path}/{part} HTTP/1.1") for part in ("stream", "export", "log")]
    answers = answers_in(converse(server.port, asking), "HEAD")
    assert [answer.status for answer in answers] == [200] * 3
    wait_for(lambda: not server.running("export.writer"))


def test_a_staging_password_is_no_token_and_no_error(start_server, redis_url):
    server = start_server("--redis-url", redis_url, "--rate-limit", 2)
    trial, browser = Trial(server), server.client()
    browser.headers.update(BASIC)
    assert browser.get("/allocator.js").status_code == 200
    refused(browser.get(trial.path), 401, "admin token")
    request = {"experiment": trial.key, "subject": 1}
    refused(browser.post("/v1/assign", json=request | {"force": "green"}), 403)
    ok(browser.post("/session", json={"token": server.admin_token}, headers={"x-allocator-dashboard": "1"}))
    ok(browser.get(trial.path))
    for path in ("/v1/assign", "/v1/beacon"):
        refused(browser.post(path, json=request), 429)
    # A token that lacks its `Bearer` is still a mistake to report.
    refused(browser.post("/v1/assign", json=request, headers={"authorization": server.server_token}), 401)


@pytest.mark.parametrize("packet", [1000, 300_000])
def test_a_head_may_reach_its_limit_and_no_more(server, packet):
    shortest = head(server, "GET /healthz HTTP/1.1", "Cookie: \r\n")
    for size, status in ((LARGEST_HEAD, 200), (LARGEST_HEAD + 1, 400), (200_000, 400)):
        request = shortest.replace(b"Cookie: ", b"Cookie: " + b"c" * (size - len(shortest)))
        pieces = [request[at : at + packet] for at in range(0, size, packet)]
        [answer] = answers_in(converse(server.port, pieces))
        assert answer.status == status
    assert "65,536 bytes" in json.loads(answer.body)["detail"]


def test_endless_trailers_are_refused(server):
    start = head(server, "POST /v1/events HTTP/1.1", "Transfer-Encoding: chunked\r\n") + b"2\r\n[]\r\n0\r\n"
    [answer] = answers_in(converse(server.port, [start, b"X: " + b"x" * 200_000 + b"\r\n\r\n"]))
    assert answer.status == 400


def test_http_1_0_gets_an_export_without_chunks(server):
    trial = Trial(server)
    trial.assign_all(people(3))
    [answer] = answers_in(converse(server.port, [head(server, f"GET {trial.path}/export HTTP/1.0")]))
    assert b"transfer-encoding" not in answer.headers
    chunked = server.admin.get(f"{trial.path}/export").content
    assert (len(answer.body), answer.body.count(b"\n")) == (len(chunked), 4)  # only `exported_at` differs


def test_an_http_1_0_answer_that_is_cut_short_does_not_look_whole(start_server, redis_url):
    server = start_server("--redis-url", redis_url)
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(head(server, f"GET {Trial(server).path}/stream HTTP/1.0"))
        assert connection.recv(100).startswith(b"HTTP/1.1 200 ")
        server.kill()
        with pytest.raises(ConnectionResetError):
            connection.makefile("rb").read()


def test_keep_alive_and_strangers_who_never_finish_a_body(start_server, redis_url):
    server = start_server(
        "--redis-url", redis_url, "--keep-alive", 1, program=(sys.executable, "-c", SCALED_DOWN)
    )
    with ExitStack() as stack:

        def connect(text):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=20))
            connection.sendall(text)
            return connection

        unfinished = b"POST /v1/events HTTP/1.1\r\nHost: x\r\nContent-Length: 262144\r\n\r\n" + b" " * 262_143
        for _ in range(4):
            connect(unfinished)
        began, idle = time.monotonic(), connect(head(server, "GET /healthz HTTP/1.1"))
        assert idle.makefile("rb").read().startswith(b"HTTP/1.1 200 ")
        assert 1 <= time.monotonic() - began < 10

        assert connect(unfinished).recv(100).startswith(b"HTTP/1.1 503 ")
        assert ok(server.backend.post("/v1/events", content=b" " * 800_000 + b"[]"))["accepted"] == 0
        ok(server.admin.put("/v1/holdout", content=b" " * 200_000 + b'{"share": 0}'))
