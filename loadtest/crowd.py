"""What else a busy installation does meanwhile: traffic to every bandit, dashboards and an export."""

import asyncio
from collections.abc import Callable
from itertools import cycle, islice
from typing import TypeVar

import httpx
from msgspec import json

from loadtest.report import Failed
from loadtest.targets import Ours
from loadtest.traffic import ASSIGN, ASSIGN_BATCH, EVENT, EVENT_BATCH, Audience, Operation, bodies

VISIT_SECONDS = 0.5

T = TypeVar("T")


def one_each(operation: Operation, audiences: list[Audience]) -> bytes:
    """A batch with the next subject of each audience. The audiences expect it to be counted."""
    items = []
    for audience in audiences:
        numbers = audience.plan(operation, 1, repeats=False)
        items.append(json.decode(bodies(operation, audience.key, numbers).tobytes()))
        audience.acknowledge(operation, numbers)
    return json.encode(items)


async def _visit(client: httpx.AsyncClient, bandits: list[Audience], over: asyncio.Event) -> None:
    """A twentieth of the bandits at a time, as traffic is spread out. One visit in twenty converts."""
    groups = [bandits[first::20] for first in range(min(20, len(bandits)))]
    for group in cycle(groups):
        if over.is_set():
            return
        (await client.post(ASSIGN_BATCH.path, content=one_each(ASSIGN, group))).raise_for_status()
        if buyers := [bandit for bandit in group if bandit.converted < bandit.enrolled // 20]:
            (await client.post(EVENT_BATCH.path, content=one_each(EVENT, buyers))).raise_for_status()
        await asyncio.sleep(VISIT_SECONDS / len(groups))


async def _read(client: httpx.AsyncClient, path: str, flowing: asyncio.Event) -> None:
    """Reads to the end and starts again, until cancelled."""
    while True:
        async with client.stream("GET", path) as response:
            if response.status_code != 200:
                raise Failed(f"GET {path} answered {response.status_code}")
            async for _ in response.aiter_raw():
                flowing.set()


async def _amid(ours: Ours, bandits: list[Audience], viewers: int, measure: Callable[[], T]) -> T:
    watched = islice(cycle([ours.audience, *bandits]), viewers)
    paths = [f"/v1/experiments/{audience.key}/stream" for audience in watched]
    paths.append(f"/v1/experiments/{ours.audience.key}/export")
    flowing, over = [asyncio.Event() for _ in paths], asyncio.Event()
    async with (
        httpx.AsyncClient(
            base_url=ours.server.url,
            headers={"Authorization": f"Bearer {ours.server.admin_token}"},
            limits=httpx.Limits(max_connections=None),
            timeout=120,
            trust_env=False,
        ) as client,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(_visit(client, bandits, over))
        readers = [tasks.create_task(_read(client, *pair)) for pair in zip(paths, flowing, strict=True)]
        async with asyncio.timeout(120):
            for event in flowing:
                await event.wait()
        result = await asyncio.to_thread(measure)
        over.set()
        for reader in readers:
            reader.cancel()
    return result


def amid_crowd(ours: Ours, bandits: list[Audience], viewers: int, measure: Callable[[], T]) -> T:
    """Calls `measure` once every dashboard and the export are receiving data."""
    try:
        return asyncio.run(_amid(ours, bandits, viewers, measure))
    except ExceptionGroup as failures:
        raise Failed(repr(failures.exceptions[0])) from failures
