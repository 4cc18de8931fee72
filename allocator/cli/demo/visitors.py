"""Simulated visitors, who know the server only through the Python client."""

import heapq
import itertools
import random
import time
from typing import NamedTuple

from allocator import Client
from allocator.cli.demo.samples import DEVICES, EXPERIMENTS, LONGEST_DELAY, RATES, SUPPORT_RATE
from allocator.client.backend import AssignRequest


class VisitorAction(NamedTuple):
    due: float
    subject: str
    event: str
    value: float | None = None


class Visitors:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._random = random.Random()
        self._numbers = itertools.count(1)
        self._actions: list[VisitorAction] = []

    def arrive(self, count: int) -> None:
        """Each visitor sees every experiment, and may decide to act a little later."""
        devices = self._random.choices(list(DEVICES), [share for share, _ in DEVICES.values()], k=count)
        visitors = {f"visitor-{next(self._numbers)}": device for device in devices}
        requests = [
            AssignRequest(experiment=key, subject=subject, attributes={"device": device})
            for subject, device in visitors.items()
            for key in EXPERIMENTS
        ]
        for request, answer in zip(requests, self._client.assign_batch(requests), strict=True):
            # Whoever tries the demo may delete an experiment, or make another under its key.
            if answer.variant in RATES[answer.experiment]:
                subject = str(request["subject"])
                self._decide(subject, answer.experiment, answer.variant, DEVICES[visitors[subject]][1])

    def _decide(self, subject: str, key: str, variant: str, keenness: float) -> None:
        due = time.monotonic() + self._random.triangular(0, LONGEST_DELAY, 0)
        if self._random.random() < RATES[key][variant] * keenness:
            event = EXPERIMENTS[key].metrics[0].key
            basket = round(self._random.lognormvariate(3.7, 0.5), 2) if event == "purchase" else None
            heapq.heappush(self._actions, VisitorAction(due, subject, event, basket))
        if key == "checkout" and self._random.random() < SUPPORT_RATE:
            heapq.heappush(self._actions, VisitorAction(due, subject, "support"))

    def act(self) -> None:
        while self._actions and self._actions[0].due <= time.monotonic():
            _, subject, event, value = heapq.heappop(self._actions)
            self._client.track(subject, event, value)
