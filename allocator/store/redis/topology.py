"""Which node holds a slot: the URL's own, one of its cluster, or the primary that its Sentinels name."""

import asyncio
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS

from allocator.store.redis.node import Node, Refused
from allocator.store.redis.sentinel import Sentinels
from allocator.store.redis.url import Address, options_of, sentinel_options_of

MAP_SECONDS = 0.1  # between two requests for the map

# By URL, a cluster's nodes as last seen, and by "sentinels of URL", its Sentinels. A child process inherits
# them, and so finds Redis even if the URL's own node has died since.
known_addresses: dict[str, list[Address]] = {}


class Topology:
    def __init__(self, url: str) -> None:
        self._url, self._options = url, options_of(url)
        self._host = self._options.get("host", "localhost")
        self._seed = Node(self._options)
        self._address: Address = (self._host, self._options.get("port", 6379))  # the seed's
        self._nodes = {self._address: self._seed}
        sentinel, self._sentinels_key = sentinel_options_of(url), f"sentinels of {url}"
        known = known_addresses.get(self._sentinels_key)
        self._sentinels = Sentinels(sentinel, known or [self._address, *sentinel.others])
        self._follows_sentinel = sentinel.given or known is not None
        self._owners: list[Node | None] = [None] * SLOTS
        self._mapping, self._mapped_at = asyncio.Lock(), -inf
        self._asking: set[asyncio.Task[Any]] = set()
        self.clustered: bool | None = None

    @property
    def can_move(self) -> bool:
        """Whether another node may have taken over from one that refuses."""
        return bool(self.clustered) or self._follows_sentinel

    async def discover(self, deadline: float) -> None:
        if not self._follows_sentinel:
            try:
                info = (await self._seed.describe(deadline)).info
            except (exceptions.RedisError, OSError) as error:
                if self._url in known_addresses:
                    self.clustered = True
                    return
                if not await self._refused_by_sentinel(error, deadline):
                    raise
            else:
                if info.get("redis_mode", info.get("server_mode")) != "sentinel":  # the second is Valkey's
                    self.clustered = info.get("cluster_enabled") == "1"
                    return
        if "path" in self._options:
            raise Refused("the Redis URL names a Sentinel's Unix socket: give its host and port")
        async with asyncio.timeout_at(deadline):
            primary = await self._sentinels.find_primary()
        known_addresses[self._sentinels_key] = self._sentinels.addresses
        self._follows_sentinel, self.clustered = True, False
        self._follow(primary)

    async def _refused_by_sentinel(self, error: Exception, deadline: float) -> bool:
        """A Sentinel has no databases, and often no password, so it may refuse what the primary needs."""
        answered = isinstance(
            error.__cause__ or error, exceptions.ResponseError | exceptions.AuthenticationError
        )
        if answered and "path" not in self._options:
            with suppress(Refused):
                async with asyncio.timeout_at(deadline):
                    await self._sentinels.find_primary()
        return self._sentinels.found

    def _follow(self, primary: Address) -> None:
        if primary not in self._nodes:
            options = self._options | {"host": primary[0], "port": primary[1]}
            self._nodes[primary] = Node(options, partial(self._is_primary, primary))
        self._address, self._seed = primary, self._nodes[primary]

    async def _is_primary(self, address: Address) -> bool:
        return await self._sentinels.primary_now(address) == address

    def owner(self, slot: int) -> Node | None:
        return self._owners[slot] if self.clustered else self._seed

    def primaries(self) -> list[Node]:
        return [node for node in dict.fromkeys(self._owners) if node] if self.clustered else [self._seed]

    def node(self, host: str, port: int) -> Node:
        address = (host or self._host, port)
        if address not in self._nodes:
            options = self._options | {"host": address[0], "port": port}
            if options.pop("path", None):  # only the URL's own node is behind its Unix socket
                del options["connection_class"]
            self._nodes[address] = Node(options)
        return self._nodes[address]

    def moved(self, slot: int, host: str, port: int) -> None:
        self._owners[slot] = self.node(host, port)

    async def remap(self, deadline: float, failed: Node | None = None) -> None:
        """Ask who holds what. A node that has just failed is the last to know that it has been replaced."""
        async with asyncio.timeout_at(deadline), self._mapping:
            if monotonic() - self._mapped_at < MAP_SECONDS:
                return
            if self._follows_sentinel:
                self._follow(await self._sentinels.primary_now(self._address) or self._address)
                self._mapped_at = monotonic()
                return
            known = {self._seed, *(self.node(*address) for address in known_addresses.get(self._url, ()))}
            owners: list[Node | None] = [None] * SLOTS
            addresses = []
            for first, last, *servers in await self._first_map(known - {failed} or known, deadline):
                # Replicas are noted too: after a failover they may be the only ones left to ask.
                serving = [((host or b"").decode(), port) for host, port, *_ in servers]
                owners[first : last + 1] = [self.node(*serving[0])] * (last + 1 - first)
                addresses += serving
            self._owners, known_addresses[self._url] = owners, list(dict.fromkeys(addresses))
            self._mapped_at = monotonic()

    async def _first_map(self, nodes: set[Node], deadline: float) -> Any:
        """All are asked at once, so a frozen node delays nothing: redis-py would wait for each in turn.

        The slower ones are left to finish, because cancelling would close their connections.
        """

        async def ask(node: Node) -> Any:
            try:
                return await node.send(("CLUSTER", "SLOTS"), deadline)
            except (exceptions.RedisError, OSError) as error:
                return error

        asked = {asyncio.create_task(ask(node)) for node in nodes}
        for task in asked:
            self._asking.add(task)
            task.add_done_callback(self._asking.discard)
        failure: Exception = Refused("Redis is unavailable: no node of its cluster has a slot")
        while asked:
            done, _ = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
            asked -= done
            for answer in (task.result() for task in done):
                if isinstance(answer, Exception):
                    failure = answer
                elif answer:
                    return answer
        raise failure

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)
        await self._sentinels.close()
        for node in self._nodes.values():
            await node.close()
