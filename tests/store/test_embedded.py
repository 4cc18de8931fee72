import fcntl
import stat
import sysconfig
import threading
from contextlib import contextmanager

import psutil
import pytest
import redis

from allocator.model.errors import Unavailable
from allocator.store.embedded import embedded_redis, find_program


@contextmanager
def connected(data_dir):
    with embedded_redis(data_dir) as server, redis.Redis.from_url(server.url) as client:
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
    with pytest.raises(Unavailable, match="redis-check-aof"), connected(tmp_path):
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
