import asyncio
import json
import random
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import pytest
from redis import Redis

from allocator.model.errors import Conflict, Invalid
from allocator.model.stored_formats import FORMAT
from allocator.runtime.local_server import find_server
from allocator.service import backup
from allocator.service.experiments.cache import ExperimentCache
from allocator.store import keys
from allocator.store.backup import dump
from allocator.store.backup import file as backup_file
from allocator.store.backup.buckets import BucketWriter
from allocator.store.codec import TIME_BYTES, RunCodec
from allocator.store.redis.connection import TIMEOUT
from allocator.store.store import Store
from tests.store.test_to_counts import assert_equal_counts
from tests.support.server import Server
from tests.support.stocked import (
    EXPERIMENTS,
    NEWCOMERS,
    ORDERS,
    SHOPPERS,
    assign,
    command,
    stock,
    succeeds,
    variants,
)
from tests.support.team import PASSWORD, sign_in
from tests.support.trial import Trial, counted_and_recounted, ok, people, refused
from tests.support.waiting import wait_for

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1.backup"


def on_store(url, work):
    async def run():
        store = Store(url)
        try:
            return await work(store)
        finally:
            await store.redis.close()

    with ThreadPoolExecutor(1) as pool:  # a browser test may have an event loop running in this thread
        return pool.submit(asyncio.run, run()).result()


def restore(url, path, replace=True):
    with path.open("rb") as file:
        on_store(url, lambda store: backup.restore(store, file, backup.contents_of(file), replace=replace))


def view(server):
    """All that an operator or a visitor can see, rounded because a restore adds up in another order."""
    paths = ["/v1/tokens", "/v1/holdout"]
    for key in ("checkout", "retired", "unlaunched"):
        paths += [f"/v1/experiments/{key}{part}" for part in ("", "/log", "/preview")]
    seen = {path: ok(server.admin.get(path)) for path in paths}
    for one in ok(server.admin.get("/v1/experiments"))["experiments"]:
        key = one["key"]
        text = server.admin.get(f"/v1/experiments/{key}/status").text
        status = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
        seen[key] = one["subjects"], status["metrics"], status["segments"], status["health"]
        answers = assign(server, key, [*SHOPPERS, *NEWCOMERS, "account"], record=False)
        # Only a record's epoch is settled: the monitor may open another at any time.
        seen[key, "served"] = [
            one | {"epoch": one["reason"] == "returning" and one["epoch"]} for one in answers
        ]
    return seen


def kinds_of_key(*clients):
    names = (name.decode() for client in clients for name in client.scan_iter(count=1000))
    kinds = {re.sub(r"^al:\{\w+\}:([0-9a-f]+:)?|(?<=:[sil])[0-9a-f]+$", "", name) for name in names}
    # Without what a server makes for itself.
    own = {"lease", "clock", "beat", "garbage", "journal", "drain", "drained", "recounter", "recount"}
    return kinds - own - {"attributes"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A server on the embedded Redis, what it shows, and a backup taken while it served."""
    server = Server(tmp_path_factory.mktemp("source"))
    stock(server)
    path = server.folder / "stocked.backup"

    async def archives_recount(store):
        await (cache := ExperimentCache(store)).refresh()
        [stored] = (await store.recounts.read([cache.require("retired").run.id])).values()
        return "none" if stored.stamp is None else "final" if stored.stamp.final else "under way"

    def backed_up_at_rest():
        """A recount that is under way could not be finished on a copy without a journal."""
        if (before := on_store(url, archives_recount)) == "under way":
            return False
        assert "Experiments: 3. Subjects' records: 300." in succeeds("backup", path, env=server.env)
        return on_store(url, archives_recount) == before

    url = find_server(server.data_dir).redis_url
    wait_for(backed_up_at_rest, 60)
    yield server, view(server), path
    server.stop()


def test_everything_moves_to_a_cluster_under_a_running_server(source, start_cluster, start_server, tmp_path):
    _, seen, path = source
    cluster = start_cluster()
    assert "--journal off" in command("restore", path, "--redis-url", cluster.url).stderr
    server = start_server("--redis-url", cluster.url, "--journal", tmp_path)
    succeeds("restore", path, env=server.env)

    tokens = seen["/v1/tokens"]
    wait_for(lambda: server.admin.get("/v1/tokens").status_code == 401)
    server.admin, server.backend = server.client(tokens["admin"]), server.client(tokens["server"])
    assert find_server(server.data_dir).admin_token == tokens["admin"]
    assert view(server) == seen
    assert seen["checkout"][3]["split_links"] == 1
    assert_equal_counts(*counted_and_recounted(cluster.url, "checkout"))

    # And from the cluster to an embedded Redis that no server is using.
    again, home = server.folder / "again.backup", server.folder / "home"
    succeeds("backup", again, "--redis-url", cluster.url)
    succeeds("restore", again, "--data-dir", home)
    last = start_server(env={"ALLOCATOR_DATA_DIR": str(home)})
    assert view(last) == seen
    assert ok(last.backend.post("/v1/events", json=ORDERS))["duplicate"] == len(ORDERS)


def test_no_kind_of_key_is_left_behind(source, start_redis):
    server, _, path = source
    copy = start_redis()
    restore(copy.url, path)
    with Redis.from_url(find_server(server.data_dir).redis_url) as original:
        kinds = {kind for kind in kinds_of_key(original) if not kind.startswith(("sign-in:", "session:"))}
    assert {"s", "i", "l", "counters", "split"} < kinds == kinds_of_key(copy.client)


@pytest.mark.parametrize("written_as", range(1, FORMAT + 1))
def test_the_stored_backup_of_each_format_opens_whole(emptied, written_as):
    server, redis = emptied
    fixture = FIXTURE.with_name(f"format-{written_as}.backup")
    restore(redis.url, fixture)
    known = json.loads(fixture.with_suffix(".json").read_text())
    status = ok(server.admin.get("/v1/experiments/checkout/status"))
    bought, orders, revenue, _ = status["metrics"]
    assert (status["subjects"], status["health"]["split_links"]) == (300, 1)
    assert sum(variant["conversions"] for variant in bought["variants"]) == 100
    assert sum(variant["total"] for variant in orders["variants"]) == 150
    assert [variant["total"] for variant in revenue["variants"]] == known["revenue"]
    assert (sum(known["revenue"]), revenue["uncounted"]["not_enrolled"]) == (11_300, 1)
    retired = ok(server.admin.get("/v1/experiments/retired/status"))
    assert (retired["state"], retired["winner"], retired["subjects"]) == ("archived", "b", 120)
    assert sum(variant["total"] for variant in retired["metrics"][0]["variants"]) == 11_300
    log = [one["text"] for one in ok(server.admin.get("/v1/log?experiment=retired"))["changes"]]
    assert (log[0], "Stopped, serving b" in " ".join(log), log[-1]) == ("Archived", True, "Created")

    assert variants(server, "checkout", SHOPPERS) == known["shoppers"]
    assert variants(server, "checkout", NEWCOMERS, record=False) == known["newcomers"]
    [account] = assign(server, "checkout", ["account"])
    assert (account["reason"], account["variant"]) == ("returning", known["shoppers"][7])
    assert ok(server.backend.post("/v1/events", json=ORDERS))["duplicate"] == len(ORDERS)
    assert_equal_counts(*counted_and_recounted(redis.url, "checkout"))


def test_what_format_2_added_opens_whole(emptied):
    server, redis = emptied
    restore(redis.url, FIXTURE.with_name("format-2.backup"))
    known = json.loads(FIXTURE.with_name("format-2.json").read_text())["returns"]

    def revenue():
        status = ok(server.admin.get("/v1/experiments/returns/status"))
        assert (status["decision"]["reason"], status["decision"]["doubted"]) == ("withdrawn", True)
        assert status["metrics"][0]["grace"] == known["grace"]
        return sum(variant["total"] for variant in status["metrics"][0]["variants"])

    assert revenue() == known["revenue"]
    # 30 of this order of 100 were refunded, and the other order's refund of 5 was waiting for it.
    sale = {"subject": known["buyer"], "event": "sale"}
    ok(server.backend.post("/v1/events", json=sale | {"id": "r3", "refund_of": "first", "value": -90}))
    ok(
        server.backend.post(
            "/v1/events", json=sale | {"id": "second", "value": 20, "timestamp": known["began"]}
        )
    )
    assert revenue() == known["revenue"] - 70 + 15


def test_what_format_3_added_opens_whole(start_server, tmp_path):
    home, fixture = tmp_path / "home", FIXTURE.with_name("format-3.backup")
    succeeds("restore", fixture, "--data-dir", home)
    server = start_server("--journal-days", 36_500, env={"ALLOCATOR_DATA_DIR": str(home)})
    known, readers = json.loads(fixture.with_suffix(".json").read_text()), [f"reader-{n}" for n in range(200)]

    def status(key, **query):
        return ok(server.admin.get(f"/v1/experiments/{key}/status", params=query))

    def medians(key):
        return [variant["mean"] for variant in status(key)["metrics"][1]["variants"]]

    wait_for(lambda: {key: medians(key) for key in known["medians"]} == known["medians"])
    assert (status("headline", phase=1)["subjects"], status("headline")["subjects"]) == (40, 190)
    assert variants(server, "headline", readers) == known["readers"]
    assert set(known["readers"]) == {"a", "c"}  # b is disabled, and c came late

    # A new question of the old events: the pages' loads, less those of the ten who are excluded.
    document = ok(server.admin.get("/v1/experiments/headline"))
    home_page = {"key": "home", "event": "load", "where": {"attribute": "page", "equals": "home"}}
    document["metrics"].append(home_page)
    ok(server.admin.put("/v1/experiments/headline", json=document))
    wait_for(lambda: sum(one["conversions"] for one in status("headline")["metrics"][2]["variants"]) == 95)


def test_what_format_4_added_opens_whole(start_server, tmp_path):
    home, fixture = tmp_path / "home", FIXTURE.with_name("format-4.backup")
    succeeds("restore", fixture, "--data-dir", home)
    server = start_server("--journal-days", 36_500, env={"ALLOCATOR_DATA_DIR": str(home)})
    known, browser = json.loads(fixture.with_suffix(".json").read_text()), server.client()
    ok(sign_in(browser, email=known["email"], password=PASSWORD))
    assert ok(browser.get("/v1/me"))["role"] == "editor"
    by_token = {"authorization": f"Bearer {known['token']}"}
    deleted, created = ok(server.anyone.get("/v1/log?experiment=gone", headers=by_token))["changes"]
    assert (deleted["by"], created["by"]) == ("admin", known["email"])

    answers = assign(server, known["tiered"]["key"], [f"visitor-{n}" for n in range(90)])
    assert [one["variant"] for one in answers] == known["tiered"]["variants"].split()
    assert {one["reason"] for one in answers} == {"returning", "excluded"}  # by the holdout
    compared = ok(server.admin.get("/v1/holdout/comparison?event=paid"))
    for group, counts in known["holdout"].items():
        assert [compared[group]["subjects"], compared[group]["conversions"]] == counts


def test_an_archived_recount_opens_without_its_journal(emptied):
    server, redis = emptied
    restore(redis.url, FIXTURE.with_name("format-3.backup"))
    medians = ok(server.admin.get("/v1/experiments/frozen/status"))["metrics"][1]["variants"]
    known = json.loads(FIXTURE.with_name("format-3.json").read_text())
    assert [variant["mean"] for variant in medians] == known["medians"]["frozen"]


def test_a_store_of_format_1_opens_in_place_and_a_later_format_stops_the_server(start_redis, start_server):
    redis = start_redis()
    restore(redis.url, FIXTURE)
    with FIXTURE.open("rb") as file:
        stored = [
            json.loads(definition.run) for _, definition in backup.contents_of(file).definitions.values()
        ]
    for run in stored:  # as 0.1.0 wrote them
        run["id"] = json.loads(redis.client.hget(keys.RUNS, run["key"]))["id"]
        redis.client.hset(keys.RUNS, run["key"], json.dumps(run))
    redis.client.hset(keys.STATE, "format", 1)

    server = start_server("--redis-url", redis.url)
    assert int(redis.client.hget(keys.STATE, "format")) == FORMAT
    assert (
        variants(server, "checkout", SHOPPERS)
        == json.loads(FIXTURE.with_suffix(".json").read_text())["shoppers"]
    )
    ok(
        server.admin.put(
            "/v1/experiments/checkout", json=EXPERIMENTS["checkout"] | {"analysis": {"mde": 0.1}}
        )
    )
    assert ok(server.admin.get("/v1/experiments/checkout/status"))["subjects"] == 300

    on_store(redis.url, upgrade_past_us)
    answer = server.backend.post("/v1/assign", json={"experiment": "checkout", "subject": "new"})
    refused(answer, 503, f"format {FORMAT + 1}", "upgrade Allocator")
    wait_for(lambda: server.anyone.get("/readyz").status_code == 503)


async def upgrade_past_us(store):
    await store.shards.fence(await store.experiments.set_state(format=FORMAT + 1))


def test_a_backup_under_load_loses_nothing_and_counts_no_retry_twice(emptied, tmp_path):
    server, redis = emptied
    metrics = [{"key": "buy"}, {"key": "orders", "type": "count"}, {"key": "revenue", "type": "value"}]
    trial = Trial(server, metrics=metrics, segments=["page"], policy={"type": "thompson"})
    served, sent, done, chance = {}, [], threading.Event(), random.Random(8)

    def step():
        new = people(30)
        given = trial.variants(new, attributes={"page": len(served) // 300})
        buyers = chance.choices([*served, *new], k=100)
        orders = [
            {"subject": one, "event": trial.event, "id": len(sent) + n, "value": 3}
            for n, one in enumerate(buyers)
        ]
        ok(server.backend.post("/v1/events", json=orders))
        served.update(zip(new, given, strict=True))
        sent.extend(orders)

    def load():
        while not done.is_set() and len(sent) < 9900:
            step()
            done.wait(0.005)

    for _ in range(10):
        step()
    acknowledged, enrolled = list(sent), dict(served)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load)
        try:
            on_store(redis.url, lambda store: backup.back_up(store, tmp_path / "file"))
        finally:
            done.set()
        loading.result()
    assert len(sent) > len(acknowledged)

    trial.status()  # the server now remembers counters that the restore takes back
    restore(redis.url, tmp_path / "file")
    assert_equal_counts(*counted_and_recounted(redis.url, trial.key))
    answers = trial.assign_all(enrolled)
    assert [(one["reason"], one["variant"]) for one in answers] == [
        ("returning", v) for v in enrolled.values()
    ]
    assert ok(server.backend.post("/v1/events", json=acknowledged))["duplicate"] == len(acknowledged)
    trial.assign_all(served)
    ok(server.backend.post("/v1/events", json=sent))
    assert trial.counts() == (len(served), len({order["subject"] for order in sent}))
    assert (trial.sum("total", "orders"), trial.sum("total", "revenue")) == (len(sent), 3 * len(sent))


def test_changes_in_the_middle_of_a_backup_leave_it_consistent(emptied, tmp_path, monkeypatch):
    server, redis = emptied
    archived, deleted, reweighted = trials = [Trial(server) for _ in range(3)]
    for trial in trials:
        trial.assign_all(SHOPPERS)
    read_subjects, changed = dump.subjects, []

    async def interrupted(connection, run):
        async for rows in read_subjects(connection, run):
            yield rows
            if not changed:
                archived.do("stop")
                archived.do("archive")
                ok(server.admin.delete(deleted.path))
                ok(reweighted.put(variants=[{"key": "control"}, {"key": "green", "weight": 3}]))
                reweighted.assign_all(NEWCOMERS)
                changed.append(Trial(server))

    monkeypatch.setattr(dump, "subjects", interrupted)
    on_store(redis.url, lambda store: backup.back_up(store, tmp_path / "file"))
    restore(redis.url, tmp_path / "file")
    assert [trial.counts()[0] for trial in (archived, reweighted, *changed)] == [300, 360, 0]
    refused(server.admin.get(deleted.path), 404)
    assert_equal_counts(*counted_and_recounted(redis.url, reweighted.key))


def test_a_waiting_webhook_is_carried(start_server, start_redis, tmp_path):
    redis = start_redis()
    server = start_server("--redis-url", redis.url)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        trial = Trial(
            server,
            webhook=hook,
            metrics=[{"key": "buy"}, {"key": "crash", "guardrail": True, "goal": "decrease"}],
        )
        subjects = people(1000)
        trial.track_all(
            [one for one, given in zip(subjects, trial.variants(subjects), strict=True) if given == "green"]
            + subjects[:50]
        )
        waiting = wait_for(lambda: redis.client.hkeys("al:{meta}:outbox"))
        on_store(redis.url, lambda store: backup.back_up(store, tmp_path / "file"))
        server.kill()
    copy = start_redis()
    restore(copy.url, tmp_path / "file")
    assert copy.client.zrange("al:{meta}:due", 0, -1) == waiting
    assert json.loads(copy.client.hget("al:{meta}:outbox", waiting[0]))["webhook"] == hook


def test_a_store_in_use_is_kept_and_half_a_restore_is_never_served(source, emptied, monkeypatch):
    server, redis = emptied
    trial, path = Trial(server), source[2]
    trial.assign_all(SHOPPERS)
    assert "--replace" in command("restore", path, "--journal", "off", env=server.env).stderr
    assert trial.counts() == (300, 0)

    add = BucketWriter.add

    async def cut_short(self, kind, codec, shard, rows):
        if shard == 9:
            raise InterruptedError
        await add(self, kind, codec, shard, rows)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr(BucketWriter, "add", cut_short)
        restore(redis.url, path)
    for key in ("checkout", trial.key):
        refused(server.backend.post("/v1/assign", json={"experiment": key, "subject": 1}), 503, "restore")
        refused(server.admin.get(f"/v1/experiments/{key}/status"), 503, "restore")
    refused(server.backend.post("/v1/events", json=ORDERS), 503, "restore")
    refused(server.anyone.get("/readyz"), 503, "restore")
    assert "restore" in command("backup", server.folder / "half", env=server.env).stderr
    assert not list(server.folder.glob("*half*")) + list(server.folder.glob(".allocator*"))

    restore(redis.url, path, replace=False)
    ok(server.anyone.get("/readyz"))
    assert view(server) | {"/v1/tokens": None} == source[1] | {"/v1/tokens": None}
    assert redis.client.dbsize() < 500  # the 300 replaced subjects are gone


def test_a_running_server_reads_afresh_what_is_restored_into_its_emptied_redis(emptied, tmp_path):
    server, redis = emptied
    trial = Trial(server)
    for size in (5, 12):  # the second restore gives the run the same id and serial as the first did
        trial.variants(people(size - trial.counts()[0]))
        on_store(redis.url, lambda store: backup.back_up(store, tmp_path / "drill.backup"))
        redis.client.flushall()
        restore(redis.url, tmp_path / "drill.backup")
        assert trial.counts() == (size, 0)


def test_a_server_that_is_ahead_of_the_backup_enrols_nobody_in_a_run_that_is_gone(emptied, tmp_path):
    server, redis = emptied
    trial = Trial(server)
    on_store(redis.url, lambda store: backup.back_up(store, tmp_path / "drill.backup"))
    for action in 5 * ("pause", "resume"):
        trial.do(action)
    held = int(redis.client.hget(keys.STATE, "version"))
    redis.client.flushall()
    restore(redis.url, tmp_path / "drill.backup")
    assert min(map(int, redis.client.mget(keys.VERSIONS))) > held
    trial.variants(people(7))
    assert trial.counts() == (7, 0)


@pytest.mark.parametrize("limit", [None, "BYTES_A_CALL", "FIELDS_A_COMMAND", "RECORDS_A_COUNT"])
def test_a_record_that_a_backup_has_twice_counts_once(source, emptied, tmp_path, monkeypatch, limit):
    (server, redis), path = emptied, tmp_path / "repeated"
    if limit:
        monkeypatch.setattr(f"allocator.store.backup.buckets.{limit}", 1)
    with source[2].open("rb") as file, backup_file.writing(path) as write:
        for frame in backup_file.frames(file):
            if isinstance(frame, backup_file.Rows) and frame.kind == "records":
                frame.rows = sorted(frame.rows * 2)
                write(frame)
            write(frame)
    restore(redis.url, path)
    wait_for(lambda: server.anyone.get("/readyz").is_success)
    assert view(server) | {"/v1/tokens": None} == source[1] | {"/v1/tokens": None}


@pytest.mark.parametrize("times", [[3, 70_000, 5], [-2, 4, -9, 0], [-7, -1, -300]])
def test_the_last_enrolment_is_found_among_those_from_before_the_run(source, times):
    with source[2].open("rb") as file:
        run, _ = next(iter(backup.contents_of(file).definitions.values()))
    codec = RunCodec(run)
    records = {time: bytes(codec.state_at - TIME_BYTES) + time.to_bytes(5, signed=True) for time in times}
    assert codec.last_enrolled(list(records.values())) == records[max(times)]


def test_a_journal_that_cannot_be_written_leaves_the_restore_unfinished(source, emptied, monkeypatch):
    server, redis = emptied

    def full(*_):
        raise OSError("no room")

    monkeypatch.setattr(backup.journal_backup, "restore", full)
    with source[2].open("rb") as file, pytest.raises(OSError, match="no room"):
        on_store(
            redis.url,
            lambda store: backup.restore(
                store, file, backup.contents_of(file), replace=True, journal=str(server.folder / "journal")
            ),
        )
    wait_for(lambda: server.anyone.get("/readyz").status_code == 503)
    restore(redis.url, source[2])
    wait_for(lambda: server.anyone.get("/readyz").is_success)


def test_no_call_times_out_while_a_restore_reads_past_a_large_journal(source, emptied, monkeypatch):
    (server, redis), frames = emptied, backup_file.frames

    def slowly(file):
        for frame in frames(file):
            yield frame
            if isinstance(frame, backup_file.JournalPart) and frame.name == backup.journal_backup.MANIFEST:
                sleep(TIMEOUT)  # as a gigabyte of further parts takes

    with source[2].open("rb") as file:
        contents = backup.contents_of(file)
        monkeypatch.setattr(backup_file, "frames", slowly)
        for limit in ("BYTES_A_CALL", "BYTES_A_TURN"):  # so that these few rows keep calls under way
            monkeypatch.setattr(f"allocator.store.backup.buckets.{limit}", 1)
        on_store(redis.url, lambda store: backup.restore(store, file, contents, replace=True))
    wait_for(lambda: server.anyone.get("/readyz").is_success)
    assert view(server) | {"/v1/tokens": None} == source[1] | {"/v1/tokens": None}


def test_a_damaged_or_foreign_file_changes_nothing(source, start_redis, tmp_path):
    whole, path, redis = source[2].read_bytes(), tmp_path / "file", start_redis()
    cases = [
        (whole[:size], "cut short") for size in (19, 40, len(whole) // 2, len(whole) - 8, len(whole) - 1)
    ]
    cases += [
        (whole[:at] + bytes([whole[at] ^ 85]) + whole[at + 1 :], "damaged")
        for at in range(40, len(whole), 97)
    ]
    cases += [(b"", "not a backup"), (b"REDIS0011", "not a backup"), (whole + whole, "damaged")]
    cases += [(whole.replace(b"backup %d" % FORMAT, b"backup %d" % (FORMAT + 1)), "upgrade")]
    for content, words in cases:
        path.write_bytes(content)
        with pytest.raises(Invalid, match=words):
            restore(redis.url, path)
    path.write_bytes(whole[:-1])
    assert "cut short" in command("restore", path, "--redis-url", redis.url).stderr
    assert redis.client.dbsize() == 0


def test_a_backup_removes_the_draft_of_one_that_was_killed_but_not_of_one_that_is_running(tmp_path):
    killed = "from allocator.store.backup.file import *\nwith writing(Path(input())): os._exit(0)"
    subprocess.run([sys.executable, "-c", killed], input=str(tmp_path / "killed"), text=True, check=True)
    [left] = tmp_path.iterdir()
    with backup_file.writing(tmp_path / "first"), backup_file.writing(tmp_path / "second"):
        assert not left.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "second"]


def test_the_file_is_private_and_replaces_only_a_backup_and_only_when_whole(source, tmp_path):
    assert source[2].stat().st_mode & 0o777 == 0o600
    path = tmp_path / "file"
    path.write_bytes(source[2].read_bytes())
    with pytest.raises(InterruptedError), backup_file.writing(path):
        raise InterruptedError
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], source[2].read_bytes())
    path.write_text("a thesis")
    with pytest.raises(Conflict, match="not a backup"), backup_file.writing(path):
        pass
    assert "there is no data" in command("backup", tmp_path / "new", "--data-dir", tmp_path).stderr
