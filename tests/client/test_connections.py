"""What proxies and load balancers do to HTTP, from a server that says exactly these bytes."""

import asyncio
import gzip
import socketserver
import threading
import time
from contextlib import suppress

import pytest

from allocator_client import AsyncClient, Client, Unavailable

BODY = b'{"salt": "pepper"}'
PLAIN = b"HTTP/1.1 200 OK\r\nContent-Length: 18\r\n\r\n" + BODY
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n12\r\n" + BODY + b"\r\n0\r\n\r\n"
ZIPPED = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(BODY)
HANG_UP = None


class Script(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        with suppress(ConnectionError):
            while request := self.request.recv(65536):
                self.server.requests.append(request)
                for part in self.server.parts:
                    if part is HANG_UP:
                        return
                    self.request.sendall(part)
                    time.sleep(0.002)

    def finish(self):
        self.request.close()
        self.server.hung_up.set()


@pytest.fixture(params=["blocking", "asyncio"])
def ask(request):
    """Asks twice through one client. It gives the answers, and the server."""

    def ask(*parts, call=lambda client: client.salt()):
        server.parts = parts

        def pause():
            assert HANG_UP not in parts or server.hung_up.wait(10)

        async def awaiting():
            async with AsyncClient(url) as client:
                first = await call(client)
                await asyncio.to_thread(pause)
                await asyncio.sleep(0.01)
                return [first, await call(client)]

        if request.param == "asyncio":
            return asyncio.run(awaiting()), server
        with Client(url) as client:
            first = call(client)
            pause()
            return [first, call(client)], server

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Script) as server:
        server.connections, server.requests, server.hung_up = 0, [], threading.Event()
        server.daemon_threads, url = True, f"http://127.0.0.1:{server.server_address[1]}/a b/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield ask
        server.shutdown()


@pytest.mark.parametrize(
    ("parts", "connections"),
    [
        pytest.param([PLAIN], 1, id="kept alive"),
        pytest.param([CHUNKED[:9], CHUNKED[9:30], CHUNKED[30:55], CHUNKED[55:]], 1, id="chunked, in pieces"),
        pytest.param([b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", PLAIN], 1, id="a 1xx first"),
        pytest.param([b"HTTP/1.0 200 OK\r\n\r\n" + BODY, HANG_UP], 2, id="ended by hanging up"),
        pytest.param([PLAIN.replace(b"OK", b"OK\r\nConnection: close")], 2, id="told to close"),
        pytest.param([ZIPPED[:-15], ZIPPED[-15:], HANG_UP], 2, id="gzipped, in pieces"),
        pytest.param([PLAIN, HANG_UP], 2, id="closed while idle"),
        pytest.param([PLAIN, b"HTTP/1.1 408 Timeout\r\n\r\n", HANG_UP], 2, id="a 408 while idle"),
    ],
)
def test_an_answer_is_read_and_a_connection_is_used_for_as_long_as_it_is_good(ask, parts, connections):
    answers, server = ask(*parts)
    assert (answers, server.connections) == (["pepper"] * 2, connections)
    assert server.requests[0].startswith(b"GET /a%20b/v1/salt HTTP/1.1\r\nHost: 127.0.0.1:")


@pytest.mark.parametrize("sent", [b"", PLAIN[:-1], CHUNKED[:-5], b"SSH-2.0-OpenSSH\r\n"])
def test_a_broken_answer_is_an_outage(ask, sent):
    with pytest.raises(Unavailable, match="no answer from"):
        ask(sent, HANG_UP)


def test_a_proxys_own_page_does_not_say_that_a_browser_is_somebody_elses(ask):
    with pytest.raises(Unavailable, match="not that of an Allocator server"):
        ask(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", call=lambda client: client.link("a", "b"))
