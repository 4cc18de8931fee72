"""Real, throwaway Redis servers on loopback."""

import socket
from contextlib import ExitStack

import redis

from allocator.store.embedded import DURABLE, redis_command
from allocator.store.tether import Tethered
from tests.support.waiting import wait_for

SLOTS = 16384


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def free_port():
    return free_ports(1)[0]


class RedisServer:
    """Durable unless `config` says otherwise, as in `appendonly="no"` or `maxmemory_policy="allkeys-lru"`."""

    def __init__(self, folder, port=None, **config):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = port or free_port()
        self.config = DURABLE | {"bind": "127.0.0.1", "port": str(self.port)}
        self.config |= {name.replace("_", "-"): str(value) for name, value in config.items()}
        password = f":{config['requirepass']}@" if "requirepass" in config else ""
        self.url = f"redis://{password}127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        self._child = Tethered(redis_command(self.config), self.folder / "redis.log", cwd=self.folder)
        self.pid = self._child.process.pid
        wait_for(self._answers)

    def _answers(self):
        assert self._child.running, (self.folder / "redis.log").read_text()
        try:
            return self.client.info("server")["process_id"] == self.pid and self.client.ping()
        except redis.ConnectionError:
            return False

    def stop(self):
        self.client.connection_pool.disconnect()
        self._child.stop()

    def kill(self):
        self._child.process.kill()
        self.stop()


class RedisCluster:
    """Three primaries, each followed by `replicas` replicas. `nodes` lists the primaries first."""

    def __init__(self, folder, replicas=0, **config):
        size = 3 * (1 + replicas)
        ports = free_ports(2 * size)
        ports, buses = ports[:size], ports[size:]
        config = {"cluster_enabled": "yes", "repl_diskless_sync_delay": 0} | config
        self.nodes = [
            RedisServer(folder / str(port), port, cluster_port=bus, **config)
            for port, bus in zip(ports, buses, strict=True)
        ]
        self.url = self.nodes[0].url
        for i, node in enumerate(self.nodes[:3]):
            _cluster(node, "ADDSLOTSRANGE", i * SLOTS // 3, (i + 1) * SLOTS // 3 - 1)
            _cluster(node, "SET-CONFIG-EPOCH", i + 1)
        for i, node in enumerate(self.nodes):
            for port, bus in zip(ports[:i], buses, strict=False):
                _cluster(node, "MEET", "127.0.0.1", port, bus)
        wait_for(lambda: all(b"cluster_state:ok" in _cluster(node, "INFO") for node in self.nodes))
        for i, node in enumerate(self.nodes[3:]):
            _cluster(node, "REPLICATE", _cluster(self.nodes[i % 3], "MYID"))
        wait_for(lambda: all(node.client.info().get("master_link_status") == "up" for node in self.nodes[3:]))

    def stop(self):
        for node in self.nodes:
            node.kill()  # A primary that is asked to stop waits for its replicas.


def _cluster(node, *words):
    return node.client.execute_command("CLUSTER", *words)
