import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from allocator.model.errors import Invalid, Unavailable
from allocator.store.redis import topology
from allocator.store.redis.connection import Connection, for_operator
from tests.support.redis_servers import frozen
from tests.support.sentinels import NAME, Sentinel, Watched
from tests.support.trial import Trial, people
from tests.support.waiting import wait_for

KEY = b"{tag}key"


@pytest.fixture
def running(monkeypatch):
    """Stops what it is given when the test ends."""
    monkeypatch.setattr(topology, "known_addresses", {})
    with ExitStack() as stack:
        yield lambda started: stack.callback(started.stop) and started


def ask(url, *command):
    async def call():
        connection = Connection(url)
        try:
            return await connection.call(KEY, *command)
        finally:
            await connection.close()

    return asyncio.run(call())


def refusal(url):
    with pytest.raises(Unavailable) as refused:
        ask(url, "PING")
    assert "hunter" not in for_operator(refused.value)
    return for_operator(refused.value)


def monitor(name, redis):
    return f"sentinel monitor {name} 127.0.0.1 {redis.port} 1"


def test_no_acknowledged_subject_is_lost_in_a_planned_failover_or_a_crash(tmp_path, running, start_server):
    watched = running(Watched(tmp_path, replicas=2))
    server = start_server("--redis-url", watched.url)
    trial, acknowledged, done = Trial(server), {}, threading.Event()

    def visit():
        client = server.client()
        while not done.wait(0.005):
            [subject] = people(1)
            request = {"experiment": trial.key, "subject": subject}
            while (answer := client.post("/v1/assign", json=request)).status_code == 503:
                if done.wait(0.02):
                    return
            acknowledged[subject] = answer.raise_for_status().json()["variant"]

    def serving_after(old):
        new = wait_for(lambda: (agreed := watched.primary()) is not old and agreed, 60)
        so_far = len(acknowledged)
        wait_for(lambda: len(acknowledged) > so_far + 10 or visiting.done(), 60)
        return new

    with ThreadPoolExecutor(1) as pool:
        visiting = pool.submit(visit)
        try:
            wait_for(lambda: acknowledged)
            watched.sentinels[1].client.sentinel_failover(NAME)
            second = serving_after(watched.nodes[0])
            second.client.connection_pool.disconnect()  # Sentinel has closed its clients' connections.
            wait_for(second.has_replica, 60)
            # A machine goes, with the primary and the only Sentinel that the URL names.
            for process in (watched.nodes[0], second, watched.sentinels[0]):
                process.kill()
            serving_after(second)
        finally:
            done.set()
    visiting.result()
    answers = trial.assign_all(list(acknowledged))
    assert [(a["reason"], a["variant"]) for a in answers] == [("returning", v) for v in acknowledged.values()]
    assert trial.counts()[0] == len(acknowledged)


@pytest.mark.parametrize(
    ("own", "option"), [(None, ""), ("hunter2", ""), ("hunter3", "?sentinel_password=hunter3")]
)
def test_the_password_and_database_are_the_primarys(tmp_path, running, start_redis, own, option):
    redis = start_redis(requirepass="hunter2")
    lines = [monitor(NAME, redis), f"sentinel auth-pass {NAME} hunter2"]
    sentinel = running(Sentinel(tmp_path, *lines, password=own))
    ask(f"redis://:hunter2@{sentinel.address}/3{option}", "SET", KEY, 1)
    assert list(redis.client.info("keyspace")) == ["db3"]
    assert "user and password" in refusal(f"redis://:hunter4@{sentinel.address}")


def test_of_several_primaries_one_must_be_named(tmp_path, running, start_redis):
    first, second = start_redis(), start_redis()
    url = f"redis://{running(Sentinel(tmp_path, monitor('a', first), monitor('b', second))).address}"
    for query in ("", "?master_name=c"):
        assert "add ?master_name= with one that it monitors (it monitors a, b)" in refusal(url + query)
    ask(f"{url}?master_name=b", "SET", KEY, 1)
    assert (first.client.dbsize(), second.client.dbsize()) == (0, 1)


def test_silent_sentinels_stop_neither_a_start_nor_serving(tmp_path, running, start_redis):
    redis = start_redis()
    first, second = (running(Sentinel(tmp_path / name, monitor(NAME, redis))) for name in "ab")

    async def serve():
        connection = Connection(f"redis://{first.address}?sentinel={second.address}")
        await connection.call(KEY, "INCR", KEY, writes=True)
        with frozen(second.pid):
            until = time.monotonic() + 1.5  # A primary without a replica is asked about each second.
            while time.monotonic() < until:
                await connection.call(KEY, "INCR", KEY, writes=True)
                await asyncio.sleep(0.05)
        await connection.close()

    with frozen(first.pid):
        asyncio.run(serve())
    first.kill()
    assert "Sentinel cannot be asked" in refusal(f"redis://{first.address}?master_name={NAME}")


@pytest.mark.parametrize("address", ["a:port", "a:1,b:2", ":1", "a/b"])
def test_a_mistaken_sentinel_is_refused(address):
    with pytest.raises(Invalid, match="HOST:PORT"):
        Connection(f"redis://127.0.0.1?sentinel={address}")
