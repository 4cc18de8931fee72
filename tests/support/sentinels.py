"""A real primary with its replicas, and three Sentinels that watch it."""

import os

import redis

from allocator.runtime.child_process import ChildProcess
from allocator.runtime.embedded_redis import find_program, redis_environment
from tests.support.redis_servers import PATIENCE, RedisServer, free_port
from tests.support.waiting import wait_for

NAME = "shop"


class Sentinel(RedisServer):
    def __init__(self, folder, *lines, password=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        own = ["bind 127.0.0.1", f"port {self.port}", *([f"requirepass {password}"] if password else [])]
        (folder / "sentinel.conf").write_text("\n".join([*own, *lines, ""]))
        self.address = f"127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=None)
        self.start()

    def start(self):
        command = [os.environ.get("ALLOCATOR_TEST_REDIS") or find_program(), "sentinel.conf", "--sentinel"]
        self._child = ChildProcess(
            command, self.folder / "redis.log", cwd=self.folder, env=redis_environment()
        )
        self.pid = self._child.process.pid
        wait_for(self._answers, PATIENCE)


class Watched:
    """`nodes` begins with the first primary. The URL names the first Sentinel, and nothing else."""

    def __init__(self, folder, replicas=1):
        primary = RedisServer(folder / "primary")
        self.nodes = [primary] + [
            RedisServer(folder / f"replica-{number}", replicaof=f"127.0.0.1 {primary.port}")
            for number in range(replicas)
        ]
        primary.client.set("written", "so that WAIT has something to wait for")
        wait_for(lambda: primary.client.wait(replicas, 100) == replicas, PATIENCE)
        lines = [f"sentinel monitor {NAME} 127.0.0.1 {primary.port} 2"]
        lines += [f"sentinel down-after-milliseconds {NAME} 1000", f"sentinel failover-timeout {NAME} 3000"]
        self.sentinels = [Sentinel(folder / f"sentinel-{number}", *lines) for number in range(3)]
        for sentinel in self.sentinels:  # so that they meet and vote in less than their usual seconds
            periods = [word for name in ("publish", "ping", "ask") for word in (f"{name}-period", 200)]
            sentinel.client.execute_command("SENTINEL", "DEBUG", *periods)
        self.url = f"redis://{self.sentinels[0].address}"

        def acquainted(sentinel):
            state = sentinel.client.sentinel_masters()[NAME]
            return (state["num-other-sentinels"], state["num-slaves"]) == (2, replicas)

        wait_for(lambda: all(map(acquainted, self.sentinels)), PATIENCE, 0.05)

    def primary(self):
        """The node that every living Sentinel names, or None."""
        living = [sentinel for sentinel in self.sentinels if sentinel.running]
        ports = {sentinel.client.sentinel_masters()[NAME]["port"] for sentinel in living}
        return next((node for node in self.nodes if {node.port} == ports), None)

    def stop(self):
        for process in self.sentinels + self.nodes:
            process.kill()
