"""Servers and their Redis under load, in a folder of their own. A fault is a method that breaks them."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

from allocator.journal.reader import open_journal
from allocator.model.errors import Unavailable
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.journal.drain import LEASE_SECONDS
from allocator.store.store import open_store
from loadtest.faults.client import PATIENCE, Caller, Client
from loadtest.faults.ledger import EXPERIMENT, KEY, Ledger
from loadtest.report import Failed, require_equal
from tests.support.journal import drained
from tests.support.redis_servers import frozen
from tests.support.server import Server
from tests.support.trial import counted_and_recounted
from tests.support.waiting import wait_for

CLIENTS = 4
AUDIT_BATCH = 2000


class Rig:
    TITLE: ClassVar[str]
    FAULTS: ClassVar[tuple[str, ...]]
    redis_url: str

    def __init__(self, folder: Path, seed: int = 0) -> None:
        self.folder, self.chance, self.ledger = folder, random.Random(seed), Ledger()
        self.stack = ExitStack()
        self.servers: list[Server] = []
        self._clients: list[Client] = []

    def build(self) -> None:
        """Start Redis and the servers, and set `redis_url`."""
        raise NotImplementedError

    def serve(self, *options: str | int, env: dict[str, str] | None = None) -> Server:
        server = Server(self.folder / f"server-{len(self.servers)}", *options, env=env)
        self.stack.callback(server.kill)
        self.servers.append(server)
        return server

    def __enter__(self) -> Self:
        with self.stack:
            self.build()
            self.until(
                lambda: self.servers[0].admin.put(f"/v1/experiments/{KEY}", json=EXPERIMENT).is_success
            )
            self.stack.callback(self._stop_clients, abandon=True)
            for number in range(CLIENTS):
                chance = random.Random(self.chance.random())
                self._clients.append(Client(f"client{number}", self._caller(chance), self.ledger, chance))
                self._clients[-1].start()
            self.advance()
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def _caller(self, chance: random.Random) -> Caller:
        return Caller(
            [server.port for server in self.servers], self.servers[0].server_token, self.ledger, chance
        )

    def _raise_clients_errors(self) -> None:
        for client in self._clients:
            if client.error:
                raise client.error

    def until(self, condition: Callable[[], Any]) -> Any:
        def met() -> Any:
            self._raise_clients_errors()
            return condition()

        return wait_for(met, 2 * PATIENCE)

    def advance(self, operations: int = 0) -> None:
        """Wait until every client has had a whole round of requests answered."""
        goal, rounds = self.ledger.operations + operations, [client.rounds + 2 for client in self._clients]
        self.until(lambda: all(c.rounds >= r for c, r in zip(self._clients, rounds, strict=True)))
        self.until(lambda: self.ledger.operations >= goal)

    def await_failure(self, words: str = "") -> None:
        """A fault that no client noticed would prove nothing."""
        before = self.ledger.saw(words)
        self.until(lambda: self.ledger.saw(words) > before)

    def suffer(self, fault: str, operations: int = 0) -> None:
        getattr(self, fault)()
        self.advance(operations)
        for server in self.servers:
            self._status(server)  # so that each analyst carries its copy of the counters through the faults

    def _status(self, server: Server) -> Any:
        def read() -> Any:
            response = server.admin.get(f"/v1/experiments/{KEY}/status")
            if response.status_code not in (200, 503):
                raise Failed(
                    f"the status answered {response.status_code}: {response.text}\n{server.log[-2000:]}"
                )
            return response.is_success and response.json()

        return self.until(read)

    def _stop_clients(self, *, abandon: bool) -> None:
        for client in self._clients:
            client.stopping, client.caller.abandoned = True, abandon
        for client in self._clients:
            client.join()

    def audit(self) -> None:
        """End the load. Raises Failed unless status, counters, records and journal equal the ledger."""
        self._stop_clients(abandon=False)
        self._raise_clients_errors()
        counted, recounted = self.until(self._counts)
        self.ledger.require_equal("the counters", counted)
        self.ledger.require_equal("the records", recounted)
        self.audit_journal(self.redis_url)

        buyers = sum(subject.orders > 0 for subject in self.ledger.subjects.values())
        for status in map(self._status, self.servers):
            shown = status["subjects"], sum(one["conversions"] for one in status["metrics"][0]["variants"])
            require_equal("the status", shown, (len(self.ledger.subjects), buyers))

        names, caller = list(self.ledger.subjects), self._caller(self.chance)
        self.stack.callback(caller.close)
        for start in range(0, len(names), AUDIT_BATCH):
            part = names[start : start + AUDIT_BATCH]
            self.ledger.require_unchanged(part, caller.assign(part, record=False))

    def audit_journal(self, redis_url: str) -> None:
        async def read() -> ExperimentCache:
            async with open_store(redis_url) as store:
                await (cache := ExperimentCache(store)).refresh()
                return cache

        with open_journal(drained(redis_url, PATIENCE)) as journal:
            cache = asyncio.run(read())
            if journal.coverage.since > 1000 * cache.runs[KEY].run.created_at:
                raise Failed(f"the journal has a gap: {journal.coverage}")
            self.ledger.require_in_journal(journal, cache.installation.salt)

    def _counts(self) -> Any:
        try:
            return counted_and_recounted(self.redis_url, KEY)
        except Unavailable:  # a busy machine can make one call of thousands time out
            return None

    def kill_worker(self) -> None:
        server = self.chance.choice(self.servers)
        self.chance.choice(self.until(server.workers)).kill()

    def kill_drain(self) -> None:
        """Every server's, at whatever point of its round it is."""
        for server in self.servers:
            self.until(server.drain).kill()

    def freeze_drain(self) -> None:
        """For longer than its lease, so that it wakes up in a round that another may have done."""
        with frozen(self.until(self.chance.choice(self.servers).drain).pid):
            time.sleep(LEASE_SECONDS + 1)

    def kill_server(self) -> None:
        """Every process of one server, with its Redis if that is embedded."""
        server = self.chance.choice(self.servers)
        server.kill()
        server.start()
