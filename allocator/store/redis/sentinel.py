"""Asking Redis Sentinel which node is the primary.

redis-py's own `discover_master` believes the first Sentinel that answers, and waits for each silent one in
turn. Here they are all asked at once, since only the one that leads a failover knows of it from the start.
"""

import asyncio
from typing import Any, cast

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis

from allocator.store.redis.node import FAILING_OVER, TIMEOUT, Refused
from allocator.store.redis.url import Address, SentinelOptions

ANSWER_SECONDS = 0.25  # after which a Sentinel counts as silent

SentinelState = dict[str, Any]  # what one Sentinel knows of the primary


def _agreed(states: list[SentinelState]) -> Address | None:
    """Each failover raises the epoch, so a Sentinel with a lower one has missed it."""
    newest = max(state["config-epoch"] for state in states)
    named: set[Address] = set()
    replaced: set[Address] = set()
    for state in states:
        if state["config-epoch"] == newest:
            (replaced if "failover_in_progress" in state["flags"] else named).add(
                (state["ip"], state["port"])
            )
    return min(named - replaced, default=None)


class Sentinels:
    def __init__(self, options: SentinelOptions, addresses: list[Address]) -> None:
        """The Sentinels that these know are added to `addresses`."""
        self._options, self.addresses = options, addresses
        self._clients: dict[Address, Redis] = {}
        self._questions: dict[Address, asyncio.Task[SentinelState | Exception]] = {}
        self._silent: set[Address] = set()
        self.found = False  # whether any address has proved to be a Sentinel's

    async def find_primary(self) -> Address:
        """Waits for the first Sentinel that can tell."""
        failures = []
        for question in asyncio.as_completed(self._ask_all().values()):
            if not isinstance(answer := await question, Exception):
                if primary := await self.primary_now((answer["ip"], answer["port"])):
                    return primary
                raise Refused(FAILING_OVER)
            failures.append(answer)
        raise failures[0]

    async def primary_now(self, last_known: Address) -> Address | None:
        """None during a failover. Serving goes on without Sentinels, so silent ones hold nobody up."""
        questions = self._ask_all()
        if expected := [questions[address] for address in questions.keys() - self._silent]:
            await asyncio.wait(expected, timeout=ANSWER_SECONDS)
        self._silent |= {address for address, question in questions.items() if not question.done()}
        answers = [question.result() for question in questions.values() if question.done()]
        states = [answer for answer in answers if not isinstance(answer, Exception)]
        return _agreed(states) if states else last_known

    def _ask_all(self) -> dict[Address, asyncio.Task[SentinelState | Exception]]:
        for address in self.addresses:
            if address not in self._questions or self._questions[address].done():
                self._questions[address] = asyncio.create_task(self._ask(address))
        return dict(self._questions)

    async def _ask(self, address: Address) -> SentinelState | Exception:
        if address not in self._clients:
            options: dict[str, Any] = self._options.connection | {"host": address[0], "port": address[1]}
            self._clients[address] = Redis.from_pool(ConnectionPool(**options))
        client = self._clients[address]
        try:
            async with asyncio.timeout(TIMEOUT):
                state = self._choose(cast(dict[str, SentinelState], await client.sentinel_masters()))
                peers = cast(list[SentinelState], await client.sentinel_sentinels(state["name"]))
        except Refused as error:
            return error
        except (exceptions.RedisError, OSError) as error:
            self._silent.add(address)
            denied = isinstance(error, exceptions.AuthenticationError)
            why = "does not accept the user and password" if denied else "cannot be asked for the primary"
            refusal = Refused(f"Redis is unavailable: its Sentinel {why}")
            refusal.__cause__ = error
            return refusal
        self._silent.discard(address)
        self.addresses += {(peer["ip"], peer["port"]) for peer in peers}.difference(self.addresses)
        return state

    def _choose(self, primaries: dict[str, SentinelState]) -> SentinelState:
        self.found = True
        name = self._options.master_name or (next(iter(primaries)) if len(primaries) == 1 else "")
        if name in primaries:
            return primaries[name]
        refusal = Refused("the Redis URL names a Sentinel: add ?master_name= with one that it monitors")
        refusal.__cause__ = LookupError(f"it monitors {', '.join(sorted(primaries)) or 'none'}")
        raise refusal

    async def close(self) -> None:
        for question in self._questions.values():
            question.cancel()
        await asyncio.gather(*self._questions.values(), return_exceptions=True)
        for client in self._clients.values():
            await client.aclose()
