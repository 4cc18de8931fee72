import json
import signal
import socket
import stat
import subprocess

import pytest

from allocator.runtime.local_server import find_server
from tests.support.redis_servers import free_port
from tests.support.server import ALLOCATOR, has_ended

EXPERIMENT = {"variants": [{"key": "control"}, {"key": "green"}], "metrics": [{"key": "purchase"}]}


def assign(server, subjects, reason):
    """The subjects' variants, or None while the server is unavailable."""
    batch = [{"experiment": "checkout", "subject": subject} for subject in subjects]
    response = server.client(server.server_token).post("/v1/assign/batch", json=batch)
    if response.status_code == 503:
        return None
    answers = response.raise_for_status().json()
    assert {answer["reason"] for answer in answers} == {reason}
    return [answer["variant"] for answer in answers]


def enrol(server, subjects):
    server.admin.put("/v1/experiments/checkout", json=EXPERIMENT).raise_for_status()
    return assign(server, subjects, "assigned")


def refusal(*args):
    run = subprocess.run([*ALLOCATOR, "serve", *map(str, args)], capture_output=True, text=True, timeout=60)
    [line] = run.stderr.splitlines()
    assert run.returncode == 1
    return line


def test_the_tokens_are_in_a_private_file_and_not_in_the_log(server):
    assert stat.S_IMODE((server.data_dir / "server.json").stat().st_mode) == 0o600
    assert f"Allocator is ready at http://127.0.0.1:{server.port}\n" in server.log
    assert server.admin_token not in server.log
    assert server.server_token not in server.log


def test_a_port_that_another_server_has_is_refused(server, tmp_path):
    line = refusal("--port", server.port, "--workers", 2, "--data-dir", tmp_path)
    assert f"Port {server.port} on 127.0.0.1 is already in use" in line


def test_an_unreachable_redis_is_named_without_its_password():
    port = free_port()
    line = refusal("--port", 0, "--redis-url", f"redis://:hunter2@127.0.0.1:{port}")
    assert str(port) in line
    assert "hunter2" not in line


def test_variables_set_the_redis_and_the_tokens(start_redis, start_server):
    env = {"ALLOCATOR_ADMIN_TOKEN": "a" * 32, "ALLOCATOR_SERVER_TOKEN": "s" * 32}
    server = start_server(env=env | {"ALLOCATOR_REDIS_URL": start_redis(requirepass="hunter2").url})
    assert server.client("a" * 32).get("/v1/experiments").status_code == 200
    assert server.server_token == "s" * 32
    assert server.redis() is None
    assert "hunter2" not in server.log


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_stopping_finishes_the_request_in_flight(start_server, wait_for, number):
    server = start_server()
    enrol(server, ["early"])
    descendants = server.descendants()
    body = json.dumps({"experiment": "checkout", "subject": "late"}).encode()
    head = (
        f"POST /v1/assign HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port))

    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(head.encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        server.process.send_signal(number)
        wait_for(refuses_connections)
        connection.sendall(body)
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")

    assert server.process.wait(30) == 0
    wait_for(lambda: all(map(has_ended, descendants)))
    assert "Traceback" not in server.log
    assert not (server.data_dir / "server.json").exists()


def test_every_child_that_dies_is_replaced(start_server, wait_for):
    server = start_server("--workers", 2)
    variants = enrol(server, range(100))
    workers = server.workers()
    assert len(workers) == 2
    others = [
        child
        for child in server.descendants()
        if child.cmdline() == workers[0].cmdline() and child not in workers
    ]
    assert len(others) == 3  # the monitor, the recounter and the drain
    for child in [*workers, *others, server.redis()]:
        child.kill()

    wait_for(lambda: server.log.count("ended with status -9; starting it again") == 6)
    assert wait_for(lambda: assign(server, range(100), "returning")) == variants
    wait_for(lambda: len(server.workers()) == 2)
    for _ in range(10):  # New connections, so that both workers get some.
        assert server.client().get("/healthz").status_code == 200


def test_a_data_directory_has_one_server_and_outlives_kill_9(start_server, wait_for):
    server = start_server("--workers", 2)
    token, variants = server.admin_token, enrol(server, range(100))
    assert "Another server is using" in refusal("--port", 0, "--data-dir", server.data_dir)

    orphans = server.descendants()
    server.process.kill()
    server.restart()
    wait_for(lambda: all(map(has_ended, orphans)))
    variants += enrol(server, range(100, 200))

    server.kill()
    assert find_server(server.data_dir) is None
    server.start()
    assert server.admin_token == token
    assert assign(server, range(200), "returning") == variants
    assert server.admin.get("/v1/experiments/checkout/status").json()["subjects"] == 200
