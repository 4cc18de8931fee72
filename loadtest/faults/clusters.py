"""Faults of a Redis Cluster of three primaries."""

import time

from redis.crc import key_slot

from allocator.store import keys
from loadtest.faults.rig import Rig
from tests.support.redis_servers import RedisCluster, RedisServer, frozen

NODE_TIMEOUT_MS = 2000
META_SLOT = key_slot(keys.STATE)
SHARD_SLOTS = [key_slot(key) for key in keys.VERSIONS]


class Clustered(Rig):
    def start(self, replicas: int, **config: int) -> None:
        self.cluster = RedisCluster(self.folder / "redis", replicas, **config)
        self.stack.callback(self.cluster.stop)
        self.redis_url = self.cluster.url
        self.serve("--redis-url", self.redis_url, "--journal", str(self.folder / "journal"))

    def flush_scripts(self) -> None:
        for node in self.cluster.nodes:
            node.client.script_flush()


class Sharded(Clustered):
    TITLE = "Cluster of three nodes"
    FAULTS = ("move_slots", "move_slot_slowly", "move_meta_slot", "kill_node", "kill_drain")

    def build(self) -> None:
        self.start(replicas=0)

    def move_slots(self) -> None:
        for slot in self.chance.sample(SHARD_SLOTS, 4):
            with self.cluster.moving(slot):
                pass

    def move_slot_slowly(self) -> None:
        """For longer than any call waits, with keys on both nodes."""
        with self.cluster.moving(self.chance.choice(SHARD_SLOTS)) as move:
            for _ in range(5):
                move(5)
                self.await_failure()

    def move_meta_slot(self) -> None:
        with self.cluster.moving(META_SLOT) as move:
            while move(1):
                time.sleep(0.1)

    def kill_node(self) -> None:
        node = self.chance.choice(self.cluster.nodes)
        node.kill()
        self.await_failure()
        node.start()
        self.cluster.wait_until_whole()


class Replicated(Clustered):
    TITLE = "Cluster of three primaries and three replicas"
    FAULTS = ("kill_primary", "freeze_primary", "kill_primary_ahead_of_replica", "hand_over")

    def build(self) -> None:
        self.start(replicas=1, cluster_node_timeout=NODE_TIMEOUT_MS)

    def suffer(self, fault: str, operations: int = 0) -> None:
        self.cluster.wait_until_whole()
        super().suffer(fault, operations)

    def _pair(self) -> tuple[RedisServer, RedisServer]:
        primary = self.chance.choice(self.cluster.primaries())
        return primary, self.cluster.replica_of(primary)

    def _await_promotion(self, replica: RedisServer) -> None:
        self.until(lambda: replica.replication()["role"] == "master")

    def kill_primary(self) -> None:
        primary, replica = self._pair()
        primary.kill()
        self._await_promotion(replica)
        self.advance()
        primary.start()

    def freeze_primary(self) -> None:
        """It wakes up deposed, with commands waiting in its sockets."""
        primary, replica = self._pair()
        with frozen(primary.pid):
            self._await_promotion(replica)
            self.advance()

    def kill_primary_ahead_of_replica(self) -> None:
        """The failover takes back whatever the primary stored after the link was cut."""
        primary, replica = self._pair()
        replica.client.config_set("masterauth", "wrong")
        primary.client.client_kill_filter(_type="replica")
        self.await_failure("replica")
        primary.kill()
        replica.client.config_set("masterauth", "")
        self._await_promotion(replica)
        primary.start()

    def hand_over(self) -> None:
        _, replica = self._pair()

        def promoted() -> bool:
            if replica.replication()["role"] == "master":
                return True
            replica.cluster("FAILOVER")  # an attempt lapses after five seconds
            time.sleep(1)
            return False

        self.until(promoted)
