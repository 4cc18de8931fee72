import fcntl
import os
import re
import stat
import sysconfig
import threading
from contextlib import contextmanager

import psutil
import pytest
import redis

from allocator.model.errors import Unavailable
from allocator.runtime.embedded_redis import DURABLE, MIB, default_memory_limit, embedded_redis, find_program
from tests.support.waiting import wait_for


@contextmanager
def connected(data_dir, *args):
    with embedded_redis(data_dir, *args) as server, redis.Redis.from_url(server.url) as client:
        server.wait_until_loaded()
        yield client


def append_only_file(data_dir):
    return next(data_dir.rglob("*.incr.aof"))


def test_it_is_private_and_durable(tmp_path):
    with connected(tmp_path / "data") as client:
        process = psutil.Process(client.info()["process_id"])
        assert process.net_connections("inet") == []
        assert client.config_get("appendonly", "appendfsync", "hash-max-listpack-entries") == {
            "appendonly": "yes",
            "appendfsync": "always",
            "hash-max-listpack-entries": "512",
        }
    assert not process.is_running()
    for folder in ("data", "data/redis"):
        assert stat.S_IMODE((tmp_path / folder).stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["long" * 50, "a b?#%41'\"é"], ids=["long", "odd"])
def test_any_folder_keeps_its_data(tmp_path_factory, name):
    data_dir = tmp_path_factory.mktemp("d") / name
    with connected(data_dir) as client:
        client.set("kept", 1)
    with connected(data_dir) as client:
        assert client.get("kept") == b"1"


def test_a_torn_last_write_is_dropped_whole(tmp_path):
    with connected(tmp_path) as client:
        client.set("kept", 1)
        client.eval("redis.call('INCR', KEYS[1]) redis.call('INCR', KEYS[2])", 2, "kept", "torn")
    file = append_only_file(tmp_path)
    file.write_bytes(file.read_bytes()[:-20])
    with connected(tmp_path) as client:
        assert client.mget("kept", "torn") == [b"1", None]


def test_a_damaged_file_is_named_and_left_alone(tmp_path):
    with connected(tmp_path) as client:
        client.set("kept", 1)
    file = append_only_file(tmp_path)
    damaged = b"?" + file.read_bytes()
    file.write_bytes(damaged)
    with pytest.raises(Unavailable, match="-check-aof"), connected(tmp_path):
        pass
    assert file.read_bytes() == damaged


def test_loading_is_waited_for(tmp_path):
    with connected(tmp_path) as client:
        client.set("count", 0)
    with append_only_file(tmp_path).open("ab") as file:
        file.write(b"*2\r\n$4\r\nINCR\r\n$5\r\ncount\r\n" * 500_000)
    with connected(tmp_path) as client:
        assert client.get("count") == b"500000"


def test_the_files_are_not_opened_while_an_earlier_redis_has_them(tmp_path):
    (tmp_path / "redis").mkdir()
    with open(tmp_path / "redis" / "files.lock", "w") as earlier:
        fcntl.flock(earlier, fcntl.LOCK_EX)
        threading.Timer(0.3, earlier.close).start()
        with connected(tmp_path):
            assert earlier.closed


def test_the_program_is_found_or_the_error_says_what_to_type(tmp_path, monkeypatch):
    real = find_program()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path / "bin"))
    with pytest.raises(Unavailable, match=r"is installed.*apt-get install redis-server"):
        find_program()

    old = tmp_path / "redis-server"
    old.write_text("#!/bin/sh\necho Redis server v=6.0.16\n")
    old.chmod(0o755)
    with pytest.raises(Unavailable, match="redis-server is too old"):
        find_program()

    for program in (tmp_path / "valkey-server", tmp_path / "bin" / "redis-server"):
        program.parent.mkdir(exist_ok=True)
        program.symlink_to(real)
        assert find_program() == str(program)


def test_a_locale_that_is_not_installed_does_not_matter(tmp_path, monkeypatch):
    for name in ("LANG", "LC_COLLATE", "LC_ALL"):
        monkeypatch.setenv(name, "xx_XX.UTF-8")
    with connected(tmp_path) as client:
        assert client.ping()


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The base file of a data directory as release 0.1.0 left it, with one more write after it."""
    with monkeypatch.context() as patch:
        patch.setitem(DURABLE, "aof-use-rdb-preamble", "yes")
        with connected(tmp_path) as client:
            client.hset("before", b"\x00\xff", b"\r\n")
            client.bgrewriteaof()
            wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
            client.set("after", 1)
    return next(tmp_path.rglob("*.base.rdb"))


def test_a_snapshot_is_rewritten_once_as_plain_commands(tmp_path, snapshot):
    with connected(tmp_path):
        pass
    with connected(tmp_path) as client:
        assert (client.hgetall("before"), client.get("after")) == ({b"\x00\xff": b"\r\n"}, b"1")
        assert client.info("persistence")["aof_rewrites"] == 0
    assert not snapshot.exists()
    assert next(tmp_path.rglob("*.base.aof")).read_bytes().startswith(b"*2\r\n$6\r\nSELECT")


def test_data_moves_to_another_program_and_back(tmp_path, monkeypatch):
    """CI names a Redis of another version or make. Without one, this only rewrites and restarts."""
    own = find_program()
    other = os.environ.get("ALLOCATOR_TEST_OTHER_REDIS", own)
    for number, program in enumerate([own, other, own, other]):
        monkeypatch.setattr("allocator.runtime.embedded_redis.find_program", lambda program=program: program)
        with connected(tmp_path) as client:
            assert client.hlen("hash") == client.zcard("sorted") == client.llen("list") == number
            client.hset("hash", number, b"\x00")
            client.zadd("sorted", {number: 0.1})
            client.bgrewriteaof()
            wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
            client.rpush("list", number)
            client.set("session", number, ex=60)


def test_a_snapshot_that_is_too_new_is_not_called_damaged(tmp_path, snapshot):
    contents = snapshot.read_bytes()
    newer = contents[:6] + b"999" + contents[9:]
    snapshot.write_bytes(newer)
    writer = re.escape(re.search(rb"-ver.([\d.]+)", contents, re.S)[1].decode())
    with pytest.raises(Unavailable, match=rf"no repair.* once with \w+ {writer} or"), connected(tmp_path):
        pass
    assert snapshot.read_bytes() == newer


def test_a_damaged_snapshot_is_not_called_too_new(tmp_path, snapshot):
    snapshot.write_bytes(snapshot.read_bytes()[:-12])
    with pytest.raises(Unavailable, match="Redis did not start"), connected(tmp_path):
        pass


def test_at_its_memory_limit_it_refuses_writes_and_keeps_what_it_has(tmp_path):
    with connected(tmp_path) as client:
        assert client.info("memory")["maxmemory"] == default_memory_limit()
        client.setrange("large", 8 * MIB, "kept")
    with connected(tmp_path, 4 * MIB) as client:
        with pytest.raises(redis.OutOfMemoryError):
            client.set("more", 1)
        assert client.getrange("large", -4, -1) == b"kept"


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"memory.max": 1024 * MIB}, 256),
        ("0::/", {"memory.max": 256 * MIB}, 64),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 768 * MIB, "c/memory.max": 1}, 128),
        ("5:cpu:/\n4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 1024 * MIB}, 256),
        ("0::/", {"memory.max": "max"}, None),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        (None, {}, None),
    ],
)
def test_the_default_limit_follows_the_container_or_else_the_machine(tmp_path, membership, limits, expected):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | {"proc/self/cgroup": membership} if membership else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    of_the_machine = (psutil.virtual_memory().total - 512 * MIB) // 2
    assert default_memory_limit(tmp_path) == (expected * MIB if expected else of_the_machine)
