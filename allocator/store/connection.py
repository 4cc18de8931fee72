"""Calls to one Redis or to a cluster.

redis-py's own clients repeat a command after a timeout, which can run a script twice, and cannot put WAIT
on the connection that wrote. Here a command is repeated only when Redis has said that it did not run.
"""

import asyncio
from collections.abc import Sequence
from time import monotonic
from typing import Any

import hiredis
from redis import exceptions
from redis.asyncio.connection import AbstractConnection, ConnectionPool, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.crc import key_slot

from allocator.model.errors import Invalid, Unavailable
from allocator.store.scripts import Script

TIMEOUT = 1.5
REPLICA_WAIT_MS = 1000
REPLICA_CHECK_SECONDS = 1.0
CONNECTIONS = 32

Argument = bytes | str | int | float
Address = tuple[str, int]


async def exchange(connection: AbstractConnection, *command: Argument) -> Any:
    packed = hiredis.pack_command(command)  # type: ignore[arg-type]
    await connection.send_packed_command(packed, check_health=False)
    return await connection.read_response()


def parse_info(reply: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in reply.decode().splitlines() if ":" in line)


class Node:
    def __init__(self, options: dict[str, Any]) -> None:
        self._pool = ConnectionPool(**options, max_connections=CONNECTIONS)
        self._turns = asyncio.Semaphore(CONNECTIONS)  # the pool raises instead of waiting
        self._has_replica = False
        self._checked = -REPLICA_CHECK_SECONDS

    async def send(self, command: Sequence[Argument], *, wrote: bytes = b"", asking: bool = False) -> Any:
        """`wrote` is a key that the command may write. The reply waits for a replica, if there is one."""
        async with self._turns:
            connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
            try:
                if asking:
                    await exchange(connection, "ASKING")
                reply = await exchange(connection, *command)
                if wrote:
                    await self._replicate(connection, wrote)
                return reply
            finally:
                await self._pool.release(connection)

    async def _replicate(self, connection: AbstractConnection, key: bytes) -> None:
        try:
            if monotonic() - self._checked > REPLICA_CHECK_SECONDS:
                info = parse_info(await exchange(connection, "INFO", "replication"))
                self._has_replica = any("state=online" in value for value in info.values())
                self._checked = monotonic()
            if not self._has_replica:
                return
            # WAIT covers only this connection's writes, and a reply such as "returning" rests on another's.
            await exchange(connection, "SET", key[: key.index(b"}") + 1] + b":beat", 1)
            confirmed = await exchange(connection, "WAIT", 1, REPLICA_WAIT_MS)
        except exceptions.ResponseError as error:
            # The command has run, so a redirect here must not lead to its being sent again.
            raise Unavailable(f"Redis could not confirm the write with a replica: {error}") from None
        if not confirmed:
            raise Unavailable("no Redis replica confirmed the write in time")

    async def close(self) -> None:
        await self._pool.disconnect()


class Connection:
    def __init__(self, url: str) -> None:
        try:
            given = parse_url(url)
        except ValueError:
            raise Invalid("the Redis URL must be a valid redis://, rediss:// or unix:// URL") from None
        self._options: dict[str, Any] = {
            **given,
            "protocol": 2,
            "socket_timeout": None,
            "retry": Retry(NoBackoff(), 0),
        }
        self._seed = Node(self._options)
        self._nodes: dict[Address, Node] = {}
        self._owners: list[tuple[int, int, Node]] = []
        self._mapped = False
        self._clustered: bool | None = None

    async def clustered(self) -> bool:
        if self._clustered is None:
            await self.call(b"", "PING")
        return bool(self._clustered)

    async def call(self, key: bytes, *command: Argument, writes: bool = False) -> Any:
        """Send a command to the node that holds `key`."""
        return await self._send(key, command, writes, None)

    async def run(self, script: Script, keys: Sequence[bytes], *arguments: Argument) -> Any:
        command = (b"EVALSHA", script.sha, len(keys), *keys, *arguments)
        return await self._send(keys[0], command, script.writes, script)

    async def describe(self) -> list[dict[str, str]]:
        """INFO of each primary."""
        await self.clustered()
        slots = {node: first for first, _, node in self._owners}.values() if self._owners else [0]
        return [parse_info(await self._send(slot, ["INFO"], False, None)) for slot in slots]

    async def _send(
        self, key: bytes | int, command: Sequence[Argument], writes: bool, script: Script | None
    ) -> Any:
        wrote = key if writes and isinstance(key, bytes) else b""
        guest: Node | None = None  # the node that a slot is moving to
        try:
            async with asyncio.timeout(TIMEOUT):
                while True:
                    if not self._mapped:
                        await self._map()
                    try:
                        node = guest or self._owner(key)
                        return await node.send(command, wrote=wrote, asking=guest is not None)
                    except exceptions.NoScriptError:
                        assert script
                        command = (b"EVAL", script.source, *command[2:])
                    except exceptions.MovedError:
                        self._mapped, guest = False, None
                    except exceptions.AskError as moving:
                        guest = self._node(moving.host, moving.port)
                    except exceptions.TryAgainError:
                        guest = None
                        await asyncio.sleep(0.01)
        except (exceptions.RedisError, OSError) as error:
            self._mapped = self._clustered is False
            raise Unavailable(f"Redis is unavailable: {str(error) or 'no answer in time'}") from error

    def _owner(self, key: bytes | int) -> Node:
        if not self._clustered:
            return self._seed
        slot = key if isinstance(key, int) else key_slot(key)
        for first, last, node in self._owners:
            if first <= slot <= last:
                return node
        raise exceptions.SlotNotCoveredError(f"no node serves slot {slot}")

    def _node(self, host: str, port: int) -> Node:
        address = (host or self._options.get("host", "localhost"), port)
        if address not in self._nodes:
            self._nodes[address] = Node({**self._options, "host": address[0], "port": port})
        return self._nodes[address]

    async def _map(self) -> None:
        if self._clustered is None:
            info = parse_info(await self._seed.send(["INFO", "cluster"]))
            self._clustered = info.get("cluster_enabled") == "1"
        if self._clustered:
            owners = []
            for first, last, *servers in await self._ask_any("CLUSTER", "SLOTS"):
                # Replicas are noted too: after a failover they may be the only ones left to ask.
                primary, *_ = [self._node((host or b"").decode(), port) for host, port, *_ in servers]
                owners.append((first, last, primary))
            self._owners = owners
        self._mapped = True

    async def _ask_any(self, *command: Argument) -> Any:
        """The first answer from any known node, so that a dead or frozen one delays nothing."""
        asked = [asyncio.create_task(node.send(command)) for node in (self._seed, *self._nodes.values())]
        try:
            for answer in asyncio.as_completed(asked):
                try:
                    return await answer
                except (exceptions.RedisError, OSError) as error:
                    failure = error
            raise failure
        finally:
            for task in asked:
                task.cancel()
            await asyncio.gather(*asked, return_exceptions=True)

    async def close(self) -> None:
        for node in (self._seed, *self._nodes.values()):
            await node.close()
