import json
import os
import pty
import socket
import subprocess
import sys

from tests.support.trial import Trial, ok
from tests.support.waiting import wait_for

SUBJECT, PASSWORD, TOKEN = "ann@example.com", "hunter2", "chosen-token"

# What a bug would do. The values come by argument, so that they are in no line of source.
CRASH = """
import asyncio, logging, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from allocator.runtime.logs import configure_logging
from allocator.web.problems import problem

subject, url, token = sys.argv[1:]
configure_logging(url, token)

def look_up(name):
    return {}[name]

async def main():
    async def failing():
        look_up(subject)
    asyncio.get_running_loop().call_soon(look_up, subject)
    asyncio.ensure_future(failing())
    await asyncio.sleep(0.01)

try:
    ProcessPoolExecutor(1, multiprocessing.get_context("fork")).submit(look_up, subject).result()
except KeyError as error:
    problem(error)
asyncio.run(main())
logging.getLogger("library").warning("%s %s %s", url, token, "admin_" + "x" * 32)
"""
PROGRAM = [sys.executable, "-c", CRASH, SUBJECT, f"redis://:{PASSWORD}%2F@127.0.0.1:1", TOKEN]


def test_a_crash_is_logged_with_its_place_and_without_its_values():
    text = subprocess.run(PROGRAM, capture_output=True, text=True, check=True).stderr
    *crashes, warning = map(json.loads, text.splitlines())
    assert [(line["level"], line["error"]) for line in crashes] == [("error", "KeyError")] * 3
    assert all(any(frame.endswith(" look_up") for frame in line["stack"]) for line in crashes)
    assert warning["message"] == "redis://:[secret]@127.0.0.1:1 [secret] [secret]"
    assert SUBJECT not in text


def test_a_terminal_gets_text():
    ours, theirs = pty.openpty()
    with subprocess.Popen(PROGRAM, stderr=theirs):
        text = ""
        while "[secret]\r\n" not in text:
            text += os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert " error MainProcess: A request failed: KeyError\r\n  " in text


def test_a_server_in_trouble_logs_json_and_no_secret(start_redis, start_server):
    redis = start_redis(requirepass=PASSWORD)
    server = start_server(env={"ALLOCATOR_REDIS_URL": redis.url, "ALLOCATOR_SERVER_TOKEN": TOKEN})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        metrics = [{"key": "buy"}, {"key": "crash", "guardrail": True, "goal": "decrease"}]
        trial = Trial(
            server, metrics=metrics, webhook=f"http://127.0.0.1:{closed.getsockname()[1]}/{PASSWORD}"
        )
        subjects = [f"{number}{SUBJECT}" for number in range(1000)]
        given = dict(zip(subjects, trial.variants(subjects), strict=True))
        trial.track_all([one for one in subjects if given[one] == "green"] + subjects[:50])
        wait_for(lambda: "webhook" in server.log)
        ok(server.admin.request("DELETE", "/v1/subjects", json={"subject": subjects[0]}))
        server.anyone.get(f"/{SUBJECT}?token={TOKEN}", headers={"authorization": f"Basic {TOKEN}"})
        with socket.create_connection(("127.0.0.1", server.port)) as raw:
            raw.sendall(f"{SUBJECT} {TOKEN}\r\n\r\n".encode())
            assert b" 400 " in raw.recv(100)
        redis.client.config_set("requirepass", "changed")
        redis.client.client_kill_filter(_type="normal")
        assert server.backend.post(
            "/v1/assign", json={"experiment": trial.key, "subject": SUBJECT}
        ).is_server_error
        wait_for(lambda: "Worker 1" in server.log)
        server.workers()[0].kill()
        wait_for(lambda: "starting it again" in server.log)
        server.stop()

    for secret in (SUBJECT, PASSWORD, TOKEN, server.admin_token):
        assert secret not in server.log
    lines = server.log.splitlines()
    logged = lines[next(at for at, line in enumerate(lines) if "webhook" in line) :]  # after the greeting
    assert [line for line in logged if not line.startswith("{")] == []
    assert {json.loads(line)["process"] for line in logged} >= {"Worker 1", "The monitor", "MainProcess"}
