"""A real Redis whose clock is moved by libfaketime. The machine's own clock is left alone."""

import asyncio
import json
import os
import sys
import time
from glob import glob

import pytest

from allocator.store import keys
from allocator.store.store import Store
from tests.support.redis_servers import RedisServer
from tests.support.trial import Trial, counted_and_recounted, ok, people, refused, stamp
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

MONTH = 30 * 86_400
# A server that believes a jump after two seconds.
CREDULOUS = (
    sys.executable,
    "-c",
    "import allocator.store.redis.clock as clock, runpy; clock.JUMP_SECONDS = 2\n"
    "runpy.run_module('allocator', run_name='__main__')",
)


class RedisWithClock(RedisServer):
    def __init__(self, folder, library):
        self._offset = folder / "offset"
        self._offset.write_text("+0")
        self.env = os.environ | {
            "LD_PRELOAD": library,
            "FAKETIME_TIMESTAMP_FILE": str(self._offset),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "LC_ALL": "C",
        }
        super().__init__(folder)

    def set_clock(self, offset):
        draft = self._offset.with_suffix(".new")
        draft.write_text(f"{offset:+d}")
        draft.replace(self._offset)
        assert self.client.time()[0] - time.time() == pytest.approx(offset, abs=10)

    def wait_for_monitor(self, offset, correction):
        """Until it has seen the clock at this offset, and corrects it by so much."""

        def seen():
            reading, stored = json.loads(self.client.get(keys.CLOCK) or "[0, 0]")
            return [reading - time.time(), stored] == pytest.approx([offset, correction], abs=10)

        wait_for(seen)


@pytest.fixture
def redis(tmp_path):
    libraries = glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("needs libfaketime")
    server = RedisWithClock(tmp_path, libraries[0])
    yield server
    server.stop()


def time_error(server):
    return ok(server.anyone.get("/healthz"))["time"] - time.time()


def with_a_clear_leader(server):
    trial = Trial(server, auto_stop=True, ends_after="P14D", archive_after="P1D")
    subjects = people(600)
    green = [name for name, given in zip(subjects, trial.variants(subjects), strict=True) if given == "green"]
    trial.track_all(green[:150])
    return trial


def untouched(trial):
    status = trial.status()
    log = [change["text"] for change in ok(trial.server.admin.get(f"{trial.path}/log"))]
    return (status["state"], status["decision"]["action"], len(log)) == ("running", "leading", 1)


def test_a_short_jump_decides_nothing_and_drops_nothing(redis, start_server):
    server, began = start_server("--redis-url", redis.url), time.time()
    trial, stopped = with_a_clear_leader(server), Trial(server, archive_after="P1D")
    stopped.do("stop")
    redis.wait_for_monitor(0, 0)
    for jump in (-60, MONTH, -MONTH):
        before, during = people(2)
        trial.assign(before)
        redis.set_clock(jump)
        trial.assign(during)
        assert trial.track(before) == "counted"
        redis.wait_for_monitor(jump, -jump)
        if jump == MONTH:  # a process that has never seen the right time
            [worker] = server.workers()
            worker.kill()
            wait_for(lambda worker=worker: not worker.is_running())
        assert time_error(server) == pytest.approx(0, abs=5)
        ahead = {"subject": before, "event": trial.event, "timestamp": stamp(time.time() + MONTH)}
        refused(server.backend.post("/v1/events", json=ahead), 503 if jump == MONTH else 400, "ahead")
        assert untouched(trial)
        redis.set_clock(0)
        assert trial.track(during) == "counted"
        redis.wait_for_monitor(0, 0)
    assert untouched(trial)
    assert stopped.status()["state"] == "stopped"
    assert server.log.count("Redis's clock has jumped") == 3

    # What is dated in the future would be late to mature, and what is dated in the past early.
    epochs = counted_and_recounted(redis.url, trial.key)[0].epochs
    assert all(began - 1 < date < time.time() for date in [*epochs.opened, *epochs.last_enrolment])


def test_a_server_that_starts_on_a_wrong_clock_decides_nothing(redis, start_server):
    server = start_server("--redis-url", redis.url)
    trial = with_a_clear_leader(server)
    redis.wait_for_monitor(0, 0)
    server.stop()
    redis.set_clock(MONTH)
    server.start()
    wait_for(lambda: redis.client.exists(keys.LEASE))
    trial.assign("misdated")
    time.sleep(1)
    redis.set_clock(0)
    wait_for(lambda: abs(time_error(server)) < 5)
    assert trial.track("misdated") == "counted"
    assert untouched(trial)


def test_a_jump_that_lasts_is_believed_and_holds_nobody_up_once_it_is_undone(redis, start_server):
    server = start_server("--redis-url", redis.url, program=CREDULOUS)
    ending, trial = with_a_clear_leader(server), Trial(server, metrics=[{"key": "buy", "window": "PT2S"}])
    redis.wait_for_monitor(0, 0)
    redis.set_clock(MONTH)
    wait_for(lambda: ending.status()["state"] == "stopped")
    wait_for(lambda: time_error(server) > MONTH - 5)

    def epoch_opened():
        return json.loads(redis.client.hget(keys.RUNS, trial.key))["epoch"]["opened"] - time.time()

    trial.assign("misdated")
    wait_for(lambda: epoch_opened() > MONTH - 60)  # the first seems a month old
    redis.set_clock(0)
    wait_for(lambda: epoch_opened() < 0 and time_error(server) < 5)
    assert trial.track("misdated") == "counted"
    subjects = people(600)
    trial.track_all(
        [s for s, given in zip(subjects, trial.variants(subjects), strict=True) if given == "green"]
    )
    wait_for(lambda: len(ok(server.admin.get(f"{trial.path}/log"))) > 1)
    assert trial.status()["decision"]["action"] == "ship"


def test_a_lease_from_before_the_clock_went_back_is_taken_over(redis):
    async def scenario():
        store = Store(redis.url)
        assert await store.experiments.lease("dead", 30)
        assert not await store.experiments.lease("next", 30)
        redis.set_clock(-60)
        assert await store.experiments.lease("next", 30)
        await store.redis.close()

    asyncio.run(scenario())
