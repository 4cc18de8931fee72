"""Real, throwaway Redis servers on loopback. ALLOCATOR_TEST_REDIS names another program to run them with."""

import os
import socket
import ssl
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import psutil
import redis
from redis.crc import key_slot

from allocator.runtime.child_process import ChildProcess
from allocator.runtime.embedded_redis import DURABLE, redis_command, redis_environment
from tests.support.waiting import wait_for

SLOTS = 16384
PATIENCE = 60


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def free_port():
    return free_ports(1)[0]


@contextmanager
def frozen(*pids):
    processes = [psutil.Process(pid) for pid in pids]
    try:
        for process in processes:
            process.suspend()
        wait_for(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))
        yield
    finally:
        for process in processes:
            if process.is_running():
                process.resume()


class RedisServer:
    """Durable unless `config` says otherwise, as in `appendonly="no"` or `maxmemory_policy="allkeys-lru"`.

    With `tls_ca_cert_file` and its like, it speaks TLS only.
    """

    env = None

    def __init__(self, folder, port=None, **config):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = port or free_port()
        self.config = DURABLE | {"bind": "127.0.0.1", "port": str(self.port), "repl-diskless-sync-delay": "0"}
        self.config["shutdown-on-sigterm"] = "force"  # A new replica refuses to end until it has its file.
        self.config |= {name.replace("_", "-"): str(value) for name, value in config.items()}
        password = f":{quote(config['requirepass'], safe='')}@" if "requirepass" in config else ""
        self.url = f"redis://{password}127.0.0.1:{self.port}"
        if authority := config.get("tls_ca_cert_file"):
            self.config |= {"port": "0", "tls-port": str(self.port)}
            self.url = f"rediss://{password}127.0.0.1:{self.port}?ssl_ca_certs={quote(str(authority))}"
        lenient = {"ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT]} if authority else {}
        self.client = redis.Redis.from_url(self.url, socket_timeout=PATIENCE, **lenient)
        self.start()

    def start(self):
        program, *options = redis_command(self.config)
        command = [os.environ.get("ALLOCATOR_TEST_REDIS", program), *options]
        self._child = ChildProcess(
            command, self.folder / "redis.log", cwd=self.folder, env=redis_environment() | (self.env or {})
        )
        self.pid = self._child.process.pid
        wait_for(self._answers, PATIENCE)

    def _answers(self):
        assert self._child.running, (self.folder / "redis.log").read_text()
        try:
            return self.client.info("server")["process_id"] == self.pid and self.client.ping()
        except redis.ConnectionError:
            return False

    @property
    def running(self):
        return self._child.running

    def empty(self, key, *fields):
        """Remove everything but these fields of one hash."""
        kept = {name: value for name in fields if (value := self.client.hget(key, name))}
        with self.client.pipeline() as together:
            together.flushall()
            if kept:
                together.hset(key, mapping=kept)
            together.execute()

    def replication(self):
        return self.client.info("replication")

    def has_replica(self):
        """Whether one is online, and is being sent each write."""
        replica = self.replication().get("slave0", {})
        return replica.get("state") == "online" and self.client.wait(1, 100) == 1

    def cluster(self, *words):
        return self.client.execute_command("CLUSTER", *words)

    def stop(self):
        self.client.connection_pool.disconnect()
        self._child.stop()

    def kill(self):
        self._child.process.kill()
        self.stop()


class RedisCluster:
    """Each primary is followed by `replicas` replicas. `nodes` lists the first primaries first."""

    def __init__(self, folder, replicas=0, primaries=3, **config):
        size = primaries * (1 + replicas)
        ports = free_ports(2 * size)
        ports, buses = ports[:size], ports[size:]
        self.nodes = [
            RedisServer(folder / str(port), port, cluster_enabled="yes", cluster_port=bus, **config)
            for port, bus in zip(ports, buses, strict=True)
        ]
        self.url, self._replicas, self._primaries = self.nodes[0].url, replicas, primaries
        for i, node in enumerate(self.nodes[:primaries]):
            node.cluster("ADDSLOTSRANGE", i * SLOTS // primaries, (i + 1) * SLOTS // primaries - 1)
            node.cluster("SET-CONFIG-EPOCH", i + 1)
        for i, node in enumerate(self.nodes):
            for port, bus in zip(ports[:i], buses, strict=False):
                node.cluster("MEET", "127.0.0.1", port, bus)
        wait_for(lambda: all(len(node.cluster("SLOTS")) == primaries for node in self.nodes), PATIENCE)
        for i, node in enumerate(self.nodes[primaries:]):
            node.cluster("REPLICATE", self.nodes[i % primaries].cluster("MYID"))
        self.wait_until_whole()

    def wait_until_whole(self):
        def whole():
            primaries = self.primaries()
            return (
                len(primaries) == self._primaries
                and all(b"cluster_state:ok" in node.cluster("INFO") for node in self.nodes)
                and all(b"fail" not in node.cluster("NODES") for node in self.nodes)
                and (not self._replicas or all(node.has_replica() for node in primaries))
            )

        wait_for(whole, PATIENCE, 0.05)

    def empty(self, key, *fields):
        owner = self.owner(key_slot(key))
        for node in self.primaries():
            node.empty(key, *fields if node is owner else ())

    def primaries(self):
        return [node for node in self.nodes if node.running and node.replication()["role"] == "master"]

    def replica_of(self, primary):
        return self._at(primary.replication()["slave0"]["port"])

    def owner(self, slot):
        spans = next(node for node in self.nodes if node.running).cluster("SLOTS")
        return self._at(next(primary[1] for first, last, primary, *_ in spans if first <= slot <= last))

    def _at(self, port):
        return next(node for node in self.nodes if node.port == port)

    @contextmanager
    def moving(self, slot):
        """Give a slot to another primary. The block gets a function that moves so many of its keys."""
        source = self.owner(slot)
        others = [node for node in self.primaries() if node is not source]
        target = others[slot % len(others)]

        def move(count):
            names = source.cluster("GETKEYSINSLOT", slot, count)
            if names:
                source.client.migrate("127.0.0.1", target.port, names, 0, 1000 * PATIENCE)
            return len(names)

        target.cluster("SETSLOT", slot, "IMPORTING", source.cluster("MYID"))
        source.cluster("SETSLOT", slot, "MIGRATING", target.cluster("MYID"))
        yield move
        while move(500):
            pass
        for node in dict.fromkeys([target, source, *others]):
            node.cluster("SETSLOT", slot, "NODE", target.cluster("MYID"))

    def stop(self):
        for node in self.nodes:
            node.kill()  # A primary that is asked to stop waits for its replicas.
