"""With Redis's memory or disk full, the server says so, and serves what needs no new record."""

from contextlib import contextmanager

import psutil
from redis import Redis

from tests.support.trial import Trial, ok, people, refused
from tests.support.waiting import wait_for


def ask(trial, subject, **fields):
    request = {"experiment": trial.key, "subject": subject, **fields}
    return trial.server.backend.post("/v1/assign", json=request)


def redis_of(server):
    [path] = {own.laddr for own in server.redis().net_connections("unix") if own.laddr}
    return Redis(unix_socket_path=path)


@contextmanager
def memory_full(server):
    with redis_of(server) as redis:
        redis.config_set("maxmemory", 1)
        yield "memory is full"
        redis.config_set("maxmemory", 0)


@contextmanager
def disk_full(server):
    """No file may grow past the size that Redis's has, not by one byte."""
    [file] = server.data_dir.rglob("*.incr.aof")
    [redis_log] = server.data_dir.rglob("redis.log")
    supervisor = psutil.Process(server.process.pid)
    before = supervisor.rlimit(psutil.RLIMIT_FSIZE)
    with redis_of(server) as redis:
        redis.set("expiring", 1, px=1500)  # even a Redis that only reads will want to log its end
    for process in (supervisor, server.redis()):
        process.rlimit(psutil.RLIMIT_CORE, (0, 0))
        process.rlimit(psutil.RLIMIT_FSIZE, (file.stat().st_size, before[1]))
    yield "disk is full"
    wait_for(lambda: "File too large" in redis_log.read_text().rpartition("Server initialized")[2])
    assert ok(server.admin.get("/v1/experiments"))
    assert "Redis could not write to the disk" in server.log
    assert server.log.count("Redis ended") == 1
    for process in (server.redis(), supervisor):
        process.rlimit(psutil.RLIMIT_FSIZE, before)


def test_without_room_winners_and_returning_subjects_are_served(start_server):
    server = start_server()
    trial, shipped, subjects = Trial(server, segments=["city"]), Trial(server), people(200)
    variants = trial.variants(subjects)
    trial.assign("account", same_as=subjects[0])
    shipped.do("stop", winner="green")

    for newcomers, fault in enumerate([disk_full, memory_full]):
        newcomer = fault.__name__
        with fault(server) as cause:
            wait_for(lambda cause=cause: cause in server.anyone.get("/readyz").text)
            refused(server.anyone.get("/readyz"), 503, cause)
            refused(ask(trial, newcomer), 503, cause)
            event = {"subject": subjects[0], "event": trial.event}
            refused(server.backend.post("/v1/events", json=event), 503, cause)
            assert shipped.assign(newcomer)["variant"] == "green"
            assert shipped.assign(newcomer, same_as="cookie")["variant"] == "green"
            refused(ask(trial, subjects[1], same_as="cookie"), 503, cause)
            assert trial.assign(subjects[0], attributes={"city": "Oslo"})["variant"] == variants[0]
            assert trial.variants([*subjects, "account"]) == [*variants, variants[0]]
            assert trial.assign("account", same_as=subjects[0])["variant"] == variants[0]
            assert trial.counts() == (200 + newcomers, 0)
            assert cause in server.log
        wait_for(lambda: server.anyone.get("/readyz").is_success)
        assert trial.assign(newcomer)["reason"] == "assigned"
    with redis_of(server) as redis:
        assert redis.config_get("appendfsync") == {"appendfsync": "always"}


def test_a_server_starts_on_a_full_redis_and_serves_winners_without_any(start_redis, start_server):
    redis = start_redis()
    server = start_server("--redis-url", redis.url)
    trial, spare, shipped = Trial(server), Trial(server), Trial(server)
    redis.client.config_set("maxmemory", 1)
    server.restart()
    refused(server.anyone.get("/readyz"), 503, "memory is full")
    ok(server.admin.delete(spare.path))
    shipped.do("stop", winner="green")
    assert shipped.assign("before")["variant"] == "green"

    redis.kill()
    assert shipped.assign("during")["variant"] == "green"
    refused(ask(trial, "during"), 503)
    linked = {"experiment": shipped.key, "subject": "during", "same_as": "cookie"}
    assert ok(server.backend.post("/v1/assign", json=linked))["variant"] == "green"
    refused(server.anyone.post("/v1/assign", json=linked), 403, "same_as")
    refused(ask(trial, "during", same_as="cookie"), 503)

    bulk, context = "/ofrep/v1/evaluate/flags", {"context": {"targetingKey": "during"}}
    flags = ok(server.anyone.post(bulk, json=context))["flags"]
    assert [(flag["key"], flag["variant"]) for flag in flags] == [(shipped.key, "green")]
    assert server.anyone.post(bulk, json=context, headers={"if-none-match": '"older"'}).status_code == 503
