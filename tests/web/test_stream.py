import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from allocator.runtime.settings import Settings
from allocator.service.analysis.feeds import Feeds, Topic
from allocator.service.analysis.jobs import Update
from allocator.service.services import Services
from tests.support.trial import Trial, ok, people


@contextmanager
def events(client, trial, **query):
    """(name, document) pairs. It raises if the stream is cut off, and ends if the server ends it."""

    def parse(lines):
        name = "message"
        for field, _, value in (line.partition(": ") for line in lines):
            if field == "event":
                name = value
            elif field == "data":
                yield name, json.loads(value)
                name = "message"

    with client.stream("GET", f"{trial.path}/stream", params=query) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        assert response.headers["x-accel-buffering"] == "no"
        yield parse(response.iter_lines())


def until(stream, wanted, name="message"):
    return next(document for event, document in stream if event == name and wanted(document))


def test_every_viewer_gets_the_status_at_once_and_after_each_change(server):
    trial, [subject] = Trial(server), people(1)
    with ExitStack() as stack:
        streams = [stack.enter_context(events(server.client(server.admin_token), trial)) for _ in range(4)]
        assert [next(stream) for stream in streams] == [("message", trial.status())] * 4
        trial.assign(subject)
        trial.track(subject)
        trial.do("pause")
        for stream in streams:
            status = until(stream, lambda status: status["state"] == "paused")
            assert sum(variant["conversions"] for variant in status["metrics"][0]["variants"]) == 1
        ok(server.admin.delete(trial.path))
        for stream in streams:
            assert all(name == "message" for name, _ in stream)


def test_a_window_closing_is_a_change_too(server):
    trial = Trial(server, metrics=[{"key": "buy", "window": "PT1S"}])
    trial.assign_all(people(20))
    with events(server.client(server.admin_token), trial) as stream:
        status = until(stream, lambda status: status["metrics"][0]["comparisons"][0]["matured"])
    assert status["metrics"][0]["comparisons"][0]["matured"]["subjects"] == 20


def test_charts_are_of_the_chosen_pair(server):
    trial = Trial(server)
    trial.assign_all(people(40))
    with events(server.client(server.admin_token), trial, charts="true", baseline="green") as stream:
        update = until(stream, bool, "charts")
    assert "control against green" in update["charts"]["lift_cumulative"]["caption"]


def test_a_drain_ends_streams_cleanly(start_server):
    server = start_server()
    with events(server.client(server.admin_token), Trial(server)) as stream:
        next(stream)
        server.process.terminate()
        assert list(stream) == []  # had the drain timed out, this would raise
    assert server.process.wait(20) == 0
    assert "Traceback" not in server.log


def test_viewers_share_computations_and_a_slow_one_holds_only_the_latest(server, redis_url):
    trial, computed = Trial(server), []

    class CountingAnalyst:
        async def run(self, job, key):
            computed.append(key)
            return Update(b"%d" % len(computed), float("inf"))

    async def watch():
        services = Services(Settings(redis_url=redis_url))
        services.analyst = CountingAnalyst()
        await services.cache.refresh()
        feeds, topic = Feeds(services), Topic("", 0.005, None, trial.key)
        with ExitStack() as stack:
            quick, *slow = (stack.enter_context(feeds.watching([topic])) for _ in range(50))
            for number in (1, 2, 3):
                await quick.woken.wait()
                assert quick.take() == {"": b"%d" % number}
                await asyncio.sleep(0.1)
                assert len(computed) == number
                if number < 3:
                    trial.assign(*people(1))
            assert [viewer.take() for viewer in slow] == [{"": b"3"}] * 49
        trial.assign(*people(1))
        await asyncio.sleep(0.1)
        assert len(computed) == 3
        await services.store.redis.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, watch()).result()
