"""What a server holds grows with its subjects and with nothing else, and is given back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from json import dumps

import pytest

from tests.support.prometheus import scrape
from tests.support.trial import Trial, ok, people, refused
from tests.support.waiting import wait_for

MIB = 2**20


@pytest.fixture
def own(start_redis, start_server):
    redis = start_redis(appendfsync="no")
    return redis.client, start_server("--redis-url", redis.url, "--allow-volatile-redis")


def held(redis):
    memory = redis.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]


def test_unknown_names_add_no_memory_and_no_labels(own):
    redis, server = own
    trial, connections = Trial(server), [HTTPConnection("127.0.0.1", server.port) for _ in range(50)]
    trial.assign("known")
    wait_for(lambda: redis.exists("al:{meta}:outlooks"))  # the monitor starts last, and has keys of its own

    def call(count):
        """Fifty at a time, so that they share calls to Redis."""
        for number, name in enumerate(people(count)):
            subject = name * 12
            path, body = [
                ("/v1/assign", {"experiment": name, "subject": subject}),
                ("/v1/events", {"event": name, "subject": subject, "experiment": name}),
                ("/v1/events", {"event": trial.event, "subject": subject, "id": name}),
                (f"/ofrep/v1/evaluate/flags/{name}", {"context": {"targetingKey": subject}}),
                (f"/{name}", {}),
            ][number % 5]
            connections[number % 50].request("POST", path, dumps(body), {"user-agent": subject})
            if number % 50 == 49:
                answers = [connection.getresponse() for connection in connections]
                assert [answer.status for answer in answers if answer.read()] == [
                    404,
                    200,
                    200,
                    404,
                    404,
                ] * 10
        return scrape(server).keys(), redis.dbsize(), held(redis), server.workers()[0].memory_info().rss

    scrape(server)
    series, keys, stored, resident = call(2000)  # fills the caches, which are bounded
    after = call(10_000)
    for connection in connections:
        connection.close()
    assert after[:2] == (series, keys)
    assert after[2] < stored + MIB / 4
    assert after[3] < resident + 4 * MIB


def test_200_000_subjects_are_archived_and_deleted_while_another_experiment_serves(own):
    redis, server = own
    large, other, done = Trial(server), Trial(server), threading.Event()
    subjects, empty = people(200_000), held(redis)
    for start in range(0, len(subjects), 10_000):
        large.assign_all(subjects[start : start + 10_000])
    large.track_all(subjects[:5000])
    large.do("stop", winner="green")
    results, full = large.status()["metrics"], held(redis)

    def serve():
        served = 0
        while not done.wait(0.005):
            assert other.assign(served)["reason"] == "assigned"
            served += 1
        return served

    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        try:
            large.do("archive")
            wait_for(lambda: not redis.exists("al:{meta}:garbage"))
            assert (large.counts(), large.status()["metrics"]) == ((200_000, 5000), results)
            wait_for(lambda: held(redis) - empty < (full - empty) / 4)
            ok(server.admin.delete(large.path))
            wait_for(lambda: not redis.exists("al:{meta}:garbage"))
        finally:
            done.set()
    refused(server.admin.get(f"{large.path}/status"), 404)
    assert other.counts()[0] == serving.result() > 0
    assert redis.keys("al:*:1:*") == []
    assert redis.keys("al:*:2:*")
