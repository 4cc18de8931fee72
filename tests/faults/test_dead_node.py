"""A cluster node that is away fails only the requests that need it, whatever shares their call to Redis."""

from concurrent.futures import ThreadPoolExecutor

from redis.crc import key_slot

from allocator.model.subject_ids import handle_of
from allocator.store import keys
from tests.support.trial import Trial, ok, people


def statuses(server, path, bodies):
    """Sent together, so that they share calls to Redis."""
    with ThreadPoolExecutor(40) as pool:
        return list(pool.map(lambda body: server.backend.post(path, json=body).status_code, bodies))


def by_fate(cluster, doomed):
    """New ids that live on the doomed node, and new ids that do not."""
    salt = cluster.owner(key_slot(keys.STATE)).client.hget(keys.STATE, "salt").decode()
    lost = {shard for shard, key in enumerate(keys.VERSIONS) if cluster.owner(key_slot(key)) is doomed}
    dead, alive = [], []
    for name in people(200):
        (dead if keys.split_handle(handle_of(salt, name))[1] % keys.SHARDS in lost else alive).append(name)
    return dead, alive


def test_a_dead_node_fails_nobody_who_does_not_need_it(start_cluster, start_server):
    cluster = start_cluster(cluster_require_full_coverage="no")
    meta = cluster.owner(key_slot(keys.STATE))
    doomed = next(node for node in cluster.nodes if node is not meta)
    server = start_server("--redis-url", cluster.url)
    trial, (dead, alive) = Trial(server), by_fate(cluster, doomed)
    routes = [("/v1/assign", "experiment", trial.key), ("/v1/events", "event", trial.event)]

    # The cookie's record is lost with the node. The other account meets its record before its lost id.
    cookie, account, other_cookie, other_account, newcomer, *healthy = dead[0], *alive[:44]
    trial.assign_all([cookie, other_cookie])
    for subject, same_as in [(account, cookie), (other_account, other_cookie), (other_account, dead[1])]:
        ok(server.backend.post("/v1/links", json={"subject": subject, "same_as": same_as}))
    ok(trial.put(description="A change since this worker last linked anyone"))
    doomed.kill()
    for path, field, known in routes:
        bodies = [
            {"subject": name, field: known} for one in healthy for name in (one, account, other_account)
        ]
        assert statuses(server, path, bodies) == [200, 503, 200] * len(healthy)
    assert trial.assign(newcomer, same_as=healthy[0])["reason"] == "returning"
    doomed.start()
    cluster.wait_until_whole()
    assert trial.counts() == (len(healthy) + 2, len(healthy) + 1)

    # Only the node that holds the experiments can say that an experiment or an event is unknown.
    healthy = by_fate(cluster, meta)[1][:60]
    meta.kill()
    for path, field, known in routes:
        bodies = [{"subject": name, field: value} for name in healthy for value in ("unknown", known)]
        assert set(statuses(server, path, bodies)[1::2]) == {200}


def test_an_export_outlives_the_node_that_the_url_names(start_cluster, start_server):
    cluster = start_cluster(replicas=1)
    spare = cluster.replica_of(cluster.primaries()[0])
    trial = Trial(start_server("--redis-url", spare.url))
    trial.assign_all(people(50))
    spare.kill()
    assert len(trial.server.admin.get(f"{trial.path}/export").text.splitlines()) == 51
