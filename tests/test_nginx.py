"""The recipe in docs/operations.md, with only its addresses and paths replaced."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest

from allocator.runtime.child_process import ChildProcess
from tests.support.manual import DOCS
from tests.support.prometheus import scrape
from tests.support.redis_servers import free_port
from tests.support.trial import Trial, ok, people
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

[RECIPE] = re.findall(r"```nginx\n(.*?)```", (DOCS / "operations.md").read_text("utf-8"), re.DOTALL)
SURROUNDINGS = "daemon off; master_process off; pid pid; events {} http { access_log off; %s %s }"
TEMPORARY = "".join(
    f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)
CERTIFY = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"


@pytest.fixture
def nginx(tmp_path):
    """Starts nginx before two ports, and gives a function that makes clients for it."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "these tests need nginx"
    name, port = tmp_path / "ab.example.com", free_port()
    files = ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
    subprocess.run(["openssl", *CERTIFY.split(), *files], check=True, capture_output=True)

    def client(token=None, address="127.0.0.1"):
        transport = httpx.HTTPTransport(
            ssl.create_default_context(cafile=f"{name}.pem"), local_address=address
        )
        headers = {"authorization": f"Bearer {token}"} if token else {}
        base = f"https://127.0.0.1:{port}/allocator/"
        return stack.enter_context(
            httpx.Client(base_url=base, headers=headers, transport=transport, timeout=30)
        )

    def start(one, other):
        ours = {
            "10.0.0.11:8000": f"127.0.0.1:{one}",
            "10.0.0.12:8000": f"127.0.0.1:{other}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl": str(tmp_path),
        }
        recipe = RECIPE
        for theirs, replacement in ours.items():
            assert theirs in recipe
            recipe = recipe.replace(theirs, replacement)
        (tmp_path / "nginx.conf").write_text(SURROUNDINGS % (TEMPORARY, recipe))
        child = ChildProcess(
            [program, "-p", str(tmp_path), "-e", "stderr", "-c", "nginx.conf"], tmp_path / "log"
        )
        stack.callback(child.stop)

        def listening():
            assert child.running, (tmp_path / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listening)
        return client

    with ExitStack() as stack:
        yield start


def test_two_servers_behind_it_act_as_one(nginx, start_server, redis_url):
    options = ("--redis-url", redis_url, "--trusted-proxy", "127.0.0.1", "--rate-limit", 2)
    one, other = servers = [start_server(*options) for _ in range(2)]
    client, trial = nginx(one.port, other.port), Trial(one)
    backend, browser = client(one.server_token), client()

    for subject in people(40):
        ok(backend.post("v1/assign", json={"experiment": trial.key, "subject": subject}))
    [proxy] = [child for child in psutil.Process().children(recursive=True) if child.name() == "nginx"]
    kept = [connection.raddr.port for connection in proxy.net_connections("tcp") if connection.raddr]
    for server in servers:
        assert kept.count(server.port) == 1
        assert scrape(server)["requests_total", "POST", "/v1/assign", "200"] == 20

    dashboard = {"x-allocator-dashboard": "1"}
    signed_in = browser.post("session", json={"token": one.admin_token}, headers=dashboard)
    [cookie] = browser.cookies.jar
    assert (cookie.secure, cookie.path) == (True, "/allocator")
    assert "HttpOnly" in signed_in.headers["set-cookie"]
    page = browser.get(str(browser.base_url).removesuffix("/"), follow_redirects=True)
    links = [page.url.join(link) for link in re.findall(r'(?:src|href)="(?!data:|#)([^"]+)"', page.text)]
    assert {browser.get(link).status_code for link in links} == {200}

    with browser.stream("GET", f"{trial.path}/stream", timeout=9) as stream:
        statuses = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert next(statuses)["subjects"] == 40
        batch = [
            {"experiment": trial.key, "subject": one, "attributes": {"a": "x" * 1500}}
            for one in people(10_000)
        ]
        assert len(ok(backend.post("v1/assign/batch", json=batch))) == 10_000  # 16 MB
        assert any(status.get("subjects") == 10_040 for status in statuses)

    def visit(visitor, number):
        claim = {"x-forwarded-for": f"192.0.2.{number}"}
        return visitor.post(
            "v1/assign", json={"experiment": trial.key, "subject": 1}, headers=claim
        ).status_code

    noisy = client(address="127.0.0.2")
    assert [visit(noisy, number) for number in range(6)] == [200] * 4 + [429] * 2
    assert visit(client(address="127.0.0.3"), 1) == 200

    one.stop()
    for _ in range(4):
        ok(backend.post("v1/assign", json={"experiment": trial.key, "subject": 2}))
    ok(other.admin.delete(trial.path))


def test_a_post_that_got_no_answer_is_not_sent_again(nginx):
    received = []

    class Dying(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            self.close_connection = True

    with ThreadingHTTPServer(("127.0.0.1", 0), Dying) as upstream:
        threading.Thread(target=upstream.serve_forever, args=(0.01,), daemon=True).start()
        visitor = nginx(upstream.server_port, upstream.server_port)()
        visitor.get("healthz").raise_for_status()  # the first POST then goes over a kept connection
        statuses = [visitor.post("v1/events", content=body).status_code for body in (b"1", b"2")]
        upstream.shutdown()
    assert (statuses, received) == ([502, 502], [b"1", b"2"])
