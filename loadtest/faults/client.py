"""A backend as it should be written: it gives each event an id, and sends a request until it is answered."""

import json
import random
import threading
import time
from http.client import HTTPConnection, HTTPException
from typing import Any

from loadtest.faults.ledger import EVENT, KEY, Ledger
from loadtest.report import Failed

BATCH = 80
PAUSE = 0.01
PATIENCE = 120  # seconds for which one request may go on failing
CHANCE_OF_BUYING = {"control": 0.7, "better": 0.72, "worse": 0.68}  # close, so that the weights keep moving


class Caller:
    def __init__(self, ports: list[int], token: str, ledger: Ledger, chance: random.Random) -> None:
        self._connections = [HTTPConnection("127.0.0.1", port, timeout=30) for port in ports]
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._ledger, self._chance = ledger, chance
        self.abandoned = False

    def post(self, path: str, body: Any) -> Any:
        deadline = time.monotonic() + PATIENCE
        while True:
            connection = self._chance.choice(self._connections)
            try:
                connection.request("POST", path, json.dumps(body).encode(), self._headers)
                response = connection.getresponse()
                answer = json.loads(response.read())
            except (OSError, HTTPException) as error:
                connection.close()
                cause = type(error).__name__
            else:
                if response.status == 200:
                    return answer
                if response.status != 503 or not response.getheader("Retry-After"):
                    raise Failed(f"{path} answered {response.status}: {answer}")
                cause = answer["detail"]
            self._ledger.failed(cause)
            if path == "/v1/events":
                self._ledger.unanswered(body)
            if self.abandoned or time.monotonic() > deadline:
                raise Failed(f"{path} went on failing: {cause}")
            time.sleep(5 * PAUSE)

    def assign(self, names: list[str], *, record: bool = True) -> Any:
        requests = [{"experiment": KEY, "subject": name, "record": record} for name in names]
        if len(requests) == 1:
            return [self.post("/v1/assign", requests[0])]
        return self.post("/v1/assign/batch", requests)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()


class Client(threading.Thread):
    def __init__(self, name: str, caller: Caller, ledger: Ledger, chance: random.Random) -> None:
        super().__init__(name=name, daemon=True)
        self.caller, self._ledger, self._chance = caller, ledger, chance
        self._subjects: list[str] = []
        self._events: list[dict[str, Any]] = []
        self.rounds = 0
        self.stopping = False
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            while not self.stopping:
                size = self._chance.choice((1, BATCH))
                self._enrol(size)
                self._buy(size)
                self.rounds += 1
                time.sleep(PAUSE)
        except Exception as error:
            self.error = error
        finally:
            self.caller.close()

    def _enrol(self, size: int) -> None:
        known = self._subjects
        returning = self._chance.sample(known, min(len(known), size // 4))
        new = [f"{self.name}-{len(known) + number}" for number in range(size - len(returning))]
        self._ledger.assigned(new + returning, self.caller.assign(new + returning))
        known += new

    def _buy(self, size: int) -> None:
        chance, sent = self._chance, self._events
        names = chance.choices(self._subjects[-4 * BATCH :], k=size)
        buyers = [n for n in names if chance.random() < CHANCE_OF_BUYING[self._ledger.subjects[n].variant]]
        events = [
            {"subject": name, "event": EVENT, "id": len(sent) + number, "value": chance.randint(1, 500)}
            for number, name in enumerate(buyers)
        ]
        repeats = chance.sample(sent, min(len(sent), size // 8))
        for batch, again in ((events, False), (repeats, True)):
            if batch:
                self._ledger.recorded(batch, self.caller.post("/v1/events", batch), again=again)
        sent += events
