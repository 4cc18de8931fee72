import asyncio
import threading

import pytest

from allocator.model.errors import AllocatorError, Invalid
from allocator.model.stored_formats import FORMAT
from allocator.runtime.settings import Settings
from allocator.service.startup import check_redis, prepare
from allocator.store import keys
from allocator.store.redis.durability import Durability
from tests.support.certificates import private_authority
from tests.support.trial import Trial, people, refused

PASSWORD = "hunter2/@?#"
ENCODED = "hunter2%2F%40%3F%23"
# As docs/durability.md gives it.
ACL = (
    "~al:* +@read +@write +@scripting +@connection -@dangerous "
    "+time +info +wait +config|get +cluster|slots +cluster|myid"
)


def start(url, **settings):
    return asyncio.run(prepare(Settings(redis_url=url, **settings)))


def refusal(url, **settings):
    with pytest.raises(AllocatorError) as raised:
        start(url, **settings)
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


@pytest.fixture
def tls(tmp_path):
    authority, certificate = private_authority(tmp_path)
    own = dict.fromkeys(("tls_cert_file", "tls_key_file"), certificate)
    return {"tls_ca_cert_file": authority, "tls_auth_clients": "no", "tls_cluster": "yes", **own}


def test_a_redis_that_a_restart_would_empty_needs_the_option(start_redis):
    redis = start_redis(appendonly="no")
    assert "neither an append-only file nor a replica" in refusal(redis.url)
    assert redis.client.dbsize() == 0
    assert start(redis.url, allow_volatile_redis=True).admin


@pytest.mark.parametrize("setting", ["appendfsync everysec", "no-appendfsync-on-rewrite yes"])
def test_a_file_that_is_synced_late_needs_a_replica_or_the_option(start_redis, wait_for, caplog, setting):
    redis = start_redis()
    redis.client.config_set(*setting.split())
    assert f"`{setting}` and no replica" in refusal(redis.url)
    assert redis.client.dbsize() == 0
    assert start(redis.url, allow_volatile_redis=True).admin

    start_redis(replicaof=f"127.0.0.1 {redis.port}", appendonly="no")
    wait_for(redis.has_replica)
    caplog.clear()
    assert start(redis.url).admin
    [warning] = caplog.messages
    assert f"`{setting}`, so a crash can lose" in warning


def test_a_file_that_comes_to_be_synced_late_stops_writes(start_redis, start_server, wait_for):
    redis = start_redis()
    server = start_server("--redis-url", redis.url)
    trial = Trial(server)
    redis.client.config_set("appendfsync", "everysec")
    wait_for(lambda: server.anyone.get("/readyz").status_code == 503)
    answer = server.backend.post("/v1/assign", json={"experiment": trial.key, "subject": "ann"})
    refused(answer, 503, "`appendfsync everysec` and no replica")
    redis.client.config_set("appendfsync", "always")
    wait_for(lambda: server.anyone.get("/readyz").is_success)


def test_a_replica_stands_in_for_the_file_but_is_no_place_to_start(start_redis, wait_for):
    primary = start_redis(appendonly="no")
    replica = start_redis(replicaof=f"127.0.0.1 {primary.port}", appendonly="no")
    wait_for(primary.has_replica)
    assert start(primary.url).admin.encode() == replica.client.hget(keys.STATE, "admin_token")
    assert "names a replica" in refusal(replica.url)


def test_eviction_is_refused_whatever_the_options(start_redis):
    redis = start_redis(maxmemory_policy="volatile-lru")
    assert "maxmemory-policy volatile-lru" in refusal(redis.url, allow_volatile_redis=True)


def test_an_old_redis_is_refused():
    node = Durability()
    node.update({"redis_version": "6.2.14", "role": "master", "aof_enabled": "1"}, None)
    with pytest.raises(Invalid, match=r"6\.2\.14 is too old"):
        check_redis(node, allow_volatile=False)


def test_a_newer_format_is_refused_and_left_alone(start_redis):
    redis = start_redis()
    redis.client.hset(keys.STATE, "format", FORMAT + 1)
    assert "upgrade Allocator" in refusal(redis.url)
    assert (redis.client.dbsize(), redis.client.hlen(keys.STATE)) == (1, 1)


def test_a_host_that_hides_its_config_is_accepted(start_redis):
    redis = start_redis()
    redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    assert start(redis.url).admin


def test_a_user_whose_scripts_would_stop_halfway_is_refused(start_redis):
    redis = start_redis()
    redis.client.execute_command("ACL", "SETUSER", "default", "-zadd", "-time")
    assert "may not run TIME, ZADD" in refusal(redis.url)


def test_a_redis_that_is_loading_is_waited_for(start_redis, wait_for):
    redis = start_redis(enable_debug_command="yes", loading_process_events_interval_bytes=1024)
    tokens = start(redis.url)
    redis.client.execute_command("DEBUG", "POPULATE", 1000, "filler", 10)
    redis.client.config_set("key-load-delay", 1000)
    reload = threading.Thread(target=redis.client.execute_command, args=("DEBUG", "RELOAD"))
    reload.start()
    wait_for(lambda: redis.client.info("persistence")["loading"] or not reload.is_alive())
    assert start(redis.url) == tokens
    reload.join()


def test_a_wrong_password_or_certificate_is_named(start_redis, tls):
    redis = start_redis(requirepass=PASSWORD, **tls)
    assert start(redis.url).admin
    assert "user and password" in refusal(redis.url.replace(ENCODED, "hunter2"))
    assert "user and password" in refusal(redis.url.replace(f":{ENCODED}@", ""))
    assert "certificate verify failed" in refusal(redis.url.partition("?")[0])
    assert "mismatch" in refusal(redis.url.replace("127.0.0.1", "localhost"))
    assert start(f"{redis.url}&ssl_exclude_verify_flags=VERIFY_X509_PARTIAL_CHAIN").admin
    assert "certificate verify failed" in refusal(f"{redis.url}&ssl_include_verify_flags=VERIFY_X509_STRICT")


@pytest.mark.parametrize("kind", ["start_redis", "start_cluster"])
def test_a_user_with_few_rights_serves_over_tls(request, kind, tls, start_server):
    redis = request.getfixturevalue(kind)(requirepass=PASSWORD, **tls)
    for node in getattr(redis, "nodes", [redis]):
        node.client.execute_command("ACL", "SETUSER", "allocator", "on", f">{PASSWORD}", *ACL.split())
    server = start_server(env={"ALLOCATOR_REDIS_URL": redis.url.replace("://", "://allocator")})
    trial, subjects = Trial(server), people(200)
    trial.assign_all(subjects)
    trial.track_all(subjects[:50])
    assert trial.counts() == (200, 50)
    assert server.admin.delete(trial.path).is_success
    assert not any(node.client.acl_log() for node in getattr(redis, "nodes", [redis]))
    redis.stop()
    answer = server.anyone.get("/readyz")
    assert answer.status_code == 503
    assert "hunter2" not in answer.text + server.log


def test_a_server_starts_after_a_failover_that_made_its_url_a_replica(start_cluster, wait_for):
    cluster = start_cluster(replicas=1)
    tokens = start(cluster.url)
    cluster.replica_of(cluster.nodes[0]).cluster("FAILOVER", "TAKEOVER")
    wait_for(lambda: cluster.nodes[0].replication()["role"] == "slave")
    cluster.wait_until_whole()
    assert start(cluster.url) == tokens
