import os
import subprocess
from pathlib import Path

import pytest
import redis
import yaml

from allocator.runtime.embedded_redis import MIB, SERVER_BYTES
from allocator.runtime.local_server import find_server
from tests.support.trial import Trial, ok, people, refused
from tests.support.waiting import wait_for


def test_a_server_whose_data_is_over_the_limit_starts_so_that_room_can_be_made(start_server):
    server = start_server(env={"ALLOCATOR_REDIS_MEMORY": "1GB"})
    trial, other = Trial(server), Trial(server)
    trial.assign_all(people(10))
    with redis.Redis.from_url(find_server(server.data_dir).redis_url) as client:
        assert client.info("memory")["maxmemory"] == 2**30
        client.setrange("filler", 20 * MIB, "x")
        server.env["ALLOCATOR_REDIS_MEMORY"] = "16mb"
        server.restart()
        request = {"experiment": trial.key, "subject": "new"}
        refused(server.anyone.post("/v1/assign", json=request), 503, "memory")
        assert trial.counts() == (10, 0)
        ok(server.admin.delete(other.path))
        client.delete("filler")
    wait_for(lambda: server.anyone.post("/v1/assign", json=request).is_success)


@pytest.mark.skipif(not Path("/proc/meminfo").exists(), reason="the command runs in a Linux container")
@pytest.mark.parametrize("given", ["", "3gb"])
def test_compose_limits_its_redis_as_the_server_limits_the_embedded_one(tmp_path, given):
    compose = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())
    command = [word.replace("$$", "$") for word in compose["services"]["redis"]["command"]]
    entrypoint = tmp_path / "docker-entrypoint.sh"
    entrypoint.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    entrypoint.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "ALLOCATOR_REDIS_MEMORY": given}
    program, *words = subprocess.check_output(command, env=env, text=True).splitlines()
    config = dict(zip(words[::2], words[1::2], strict=True))
    half = (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - SERVER_BYTES) // 2
    assert program == "redis-server"
    assert config["--maxmemory"] == (given or f"{half // MIB}mb")
    assert config["--maxmemory-policy"] == "noeviction"
