"""A process's copy of the installation and its runs.

Weights may lag a little, which is harmless: a record names the epoch that was really used. Definitions may
not, so each script call carries the catalog's version, and a shard refuses one that is out of date.
"""

import asyncio
import logging
from collections import defaultdict
from time import monotonic
from typing import NamedTuple

from allocator.model.errors import AllocatorError, NotFound, Unavailable
from allocator.model.subjects import draws, threshold
from allocator.service.live import Live
from allocator.store.connection import TIMEOUT
from allocator.store.keys import FORMAT
from allocator.store.runs import PAGE, Installation
from allocator.store.store import Store

POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class Listener(NamedTuple):
    metrics: bytes  # their numbers
    sums: bool  # whether any of them adds events up, and so needs their ids


class Catalog:
    installation: Installation

    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs: dict[str, Live] = {}
        self.listeners: dict[str, dict[str, Listener]] = {}  # by event name, then experiment
        self.layers: dict[str, list[str]] = {}
        self._indexed: tuple[str, int] = ("", 0)  # the salt and version that those two were made for
        self._serial = 0
        self._clock_offset = 0.0
        self._turn = asyncio.Lock()
        self._started = self._finished = 0

    def now(self) -> float:
        """Redis's clock, which every server shares. It errs a little on the early side."""
        return monotonic() + self._clock_offset

    def require(self, key: str) -> Live:
        if key not in self.runs:
            raise NotFound(f"there is no `experiment` {key!r}")
        return self.runs[key]

    def held_out(self, handle: bytes) -> bool:
        return draws(b"holdout", handle)[0] < threshold(self.installation.holdout)

    async def refresh(self) -> None:
        """Take in every change that returned before this call. Concurrent callers share one read."""
        wanted = self._started + 1
        try:
            async with asyncio.timeout(TIMEOUT + 0.1), self._turn:
                if self._finished < wanted:
                    self._started += 1
                    await self._read()
                    self._finished = self._started
        except TimeoutError:
            raise Unavailable("Redis is unavailable: no answer in time") from None

    async def catch_up(self, shard_version: int) -> None:
        """Called when a shard has refused this catalog's version."""
        await self.refresh()
        if shard_version > self.installation.version:
            # A failover took back a change that had reached this shard, but had not been acknowledged.
            await self.store.runs.set_state(above=shard_version)
            await self.refresh()
        elif shard_version == 0:
            await self.store.shards.fence(self.installation.version)

    async def follow(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self.refresh()
                failing = False
            except AllocatorError as error:
                if not failing:
                    log.warning("%s", error)
                failing = True

    async def _read(self) -> None:
        runs, serial, salt = self.runs, self._serial, self._indexed[0]
        while True:
            changes = await self.store.runs.changes(serial)
            self._clock_offset = changes.now - monotonic()
            installation = changes.installation
            if installation is None:
                await self.store.shards.fence(await self.store.runs.install())
                continue
            if installation.format > FORMAT:
                raise Unavailable(
                    f"the data has format {installation.format}, and this release reads {FORMAT}"
                )
            if serial and (installation.salt != salt or installation.serial < serial):
                runs, serial = {}, 0  # the store was emptied or restored
                continue
            salt = installation.salt
            if changes.runs:
                runs = runs | {run.key: Live(run, written) for written, run in changes.runs}
            if len(changes.runs) == PAGE:
                serial = changes.runs[-1][0]
                continue
            serial = installation.serial
            if len(runs) == changes.size:
                break
            present = await self.store.runs.experiment_keys()
            runs = {key: live for key, live in runs.items() if key in present}
            if len(runs) < len(present):
                serial = 0

        # No await from here on: the runs must be those of the version.
        self.installation, self.runs, self._serial = installation, runs, serial
        if self._indexed != (salt, installation.version):
            self._index()
            self._indexed = (salt, installation.version)

    def _index(self) -> None:
        listeners: dict[str, dict[str, Listener]] = defaultdict(dict)
        layers = defaultdict(list)
        for key, live in self.runs.items():
            experiment = live.run.experiment
            if experiment.layer and not live.stopped:
                layers[experiment.layer.key].append(key)
            if live.run.state == "archived":
                continue
            for number, metric in enumerate(experiment.metrics, 1):
                if metric.type != "ratio":
                    numbers, sums = listeners[metric.event_name].get(key, (b"", False))
                    listeners[metric.event_name][key] = Listener(
                        numbers + bytes([number]), sums or metric.type != "conversion"
                    )
        self.listeners, self.layers = dict(listeners), dict(layers)
