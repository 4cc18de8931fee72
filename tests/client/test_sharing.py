import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from allocator import AsyncClient, Client
from allocator.model.errors import Invalid
from allocator_client import shared_requests


@pytest.fixture
def run(relay, server):
    """Runs a coroutine function on an AsyncClient that goes through the relay."""

    async def main(visit, token, timeout):
        async with AsyncClient(relay.url, token, timeout=timeout) as client:
            return await visit(client)

    return lambda visit, token=server.server_token, timeout=600: asyncio.run(main(visit, token, timeout))


async def in_flight(relay, call):
    """Starts a call, and returns once the relay has it."""
    before, task = len(relay.arrivals), asyncio.create_task(call)
    while len(relay.arrivals) == before:
        await asyncio.sleep(0.005)
    return task


def test_tasks_share_requests_and_each_gets_its_own_answer(run, relay, backend, shop):
    answers = run(lambda client: asyncio.gather(*(client.assign(shop, n) for n in range(250))), token=None)
    assert sorted(map(len, relay.assigns)) == [50, 100, 100]
    stored = backend.assign_batch({"experiment": shop, "subject": n} for n in range(250))
    assert [(one.variant, one.reason) for one in answers] == [(one.variant, "assigned") for one in stored]


def test_threads_queue_behind_a_request_and_keep_their_own_errors(server, relay, shop, wait_for):
    relay.mode = "hold"
    with Client(relay.url, server.server_token, timeout=600) as client, ThreadPoolExecutor(5) as pool:
        first = pool.submit(client.assign, shop, "first")
        wait_for(lambda: relay.assigns)
        *good, bad = (pool.submit(client.assign, shop, subject) for subject in ("a", "b", "c", ""))
        wait_for(lambda: len(client._sharing._latest.items) == 4)
        relay.released.set()
        assert [one.result().reason for one in (first, *good)] == ["assigned"] * 4
        assert isinstance(bad.exception(), Invalid)
    assert sorted(relay.assigns[1]) == ["", "a", "b", "c"]


def test_a_mistake_or_a_default_is_the_callers_own(run, shop):
    async def visit(client):
        return await asyncio.gather(
            client.assign(shop, ""),
            client.assign(shop, object()),
            client.assign(shop, "qa", force="purple"),
            client.assign(shop, "ann"),
            client.assign("absent", "ann", default="x", default_payload=1),
            client.assign("absent", "bob", default="y"),
            return_exceptions=True,
        )

    *mistakes, ann, x, y = run(visit)
    assert [type(error) for error in mistakes] == [Invalid] * 3
    assert (ann.reason, x.variant, x.payload, y.variant, y.payload) == ("assigned", "x", 1, "y", None)


def test_a_cancelled_caller_harms_nobody_and_is_not_enrolled_unless_sent(run, relay, shop):
    async def visit(client):
        sent = asyncio.create_task(client.assign(shop, "sent"))
        beside = await in_flight(relay, client.assign(shop, "beside"))
        queued, behind = (asyncio.create_task(client.assign(shop, name)) for name in ("queued", "behind"))
        await asyncio.sleep(0)
        sent.cancel()
        queued.cancel()
        relay.released.set()
        return await asyncio.gather(beside, behind)

    relay.mode = "hold"
    assert [answer.reason for answer in run(visit)] == ["assigned"] * 2
    assert relay.assigns == [["sent", "beside"], ["behind"]]


def test_a_dead_connection_holds_up_no_later_call(run, relay, shop, monkeypatch):
    async def visit(client):
        stuck = await in_flight(relay, client.assign(shop, "stuck"))
        relay.mode = "up"
        later = await client.assign(shop, "later")
        assert not stuck.done()
        relay.released.set()
        return later.reason, (await stuck).reason

    monkeypatch.setattr(shared_requests, "WAITING_SHARE", 1e-4)
    relay.mode = "hang"
    assert run(visit) == ("assigned", "unavailable")


def test_threads_get_their_own_defaults_from_a_silent_server(relay, shop):
    relay.mode = "hang"
    with Client(relay.url, timeout=0.2) as client, ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda name: client.assign(shop, name, default=name), "abcdefgh")
        assert [answer.variant for answer in answers] == list("abcdefgh")


def test_close_lets_a_call_in_flight_finish(run, shop):
    async def visit(client):
        call = asyncio.create_task(client.assign(shop, "ann"))
        await asyncio.sleep(0)
        await client.close()
        return await call

    assert run(visit).reason == "assigned"
