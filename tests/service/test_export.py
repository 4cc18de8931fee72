import csv
import io
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import httpx
import pandas as pd
import pytest

import allocator
from allocator.model.errors import Conflict, Invalid
from tests.support.exported import AWKWARD, METRICS, assert_agrees, varied, visit
from tests.support.server import ALLOCATOR
from tests.support.trial import Trial, ok, people, refused

WEBHOOK = {"url": "http://127.0.0.1:9/hooks/private-path", "secret": "whsec_" + "c2VjcmV0" * 4}


def save(trial, path):
    with allocator.Client(trial.server.url, trial.server.admin_token) as client:
        return path, client.export(trial.key, path)


def analysed(path, sidecar, **options):
    return allocator.analyze(path, experiment=sidecar, resamples=99, **options).to_dict()


@pytest.fixture(scope="module")
def mixed(server, tmp_path_factory):
    """Weights change, and a metric is appended. Gives the trial, its subjects, and its exports by format."""
    trial, folder = varied(server), tmp_path_factory.mktemp("export")
    subjects = visit(trial, 600)
    variants = [{"key": key, "weight": 1 + at} for at, key in enumerate(AWKWARD)]
    ok(trial.put(variants=variants, metrics=[*METRICS, {"key": "late", "type": "value"}]))
    subjects += visit(trial, 600, seed=1)
    return trial, subjects, {kind: save(trial, folder / f"rows.{kind}") for kind in ("csv", "parquet")}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_analysis_of_an_export_agrees_with_the_status(mixed, kind):
    trial, _, files = mixed
    live, found = trial.status(), analysed(*files[kind])
    assert live["metrics"][1]["comparisons"][0]["variance_removed"] is not None
    assert sum(variant["subjects"] for variant in live["metrics"][4]["variants"]) == 600
    assert_agrees(found, live)
    assert found["source"]["notes"] == []


def test_a_data_frame_of_an_export_agrees_too(mixed):
    trial, _, files = mixed
    rows, sidecar = files["csv"]
    assert_agrees(analysed(pd.read_csv(rows), json.loads(sidecar.read_text())), trial.status())


def test_no_cell_of_text_is_a_formula_or_a_number(mixed):
    with mixed[2]["csv"][0].open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 1200
    assert {row["variant"] for row in rows} == {*AWKWARD, "''=1+1", "'007"} - {"=1+1", "007"}
    assert {row["segment_device"] for row in rows} == {"phone", "'@desk", "'1e5", ""}
    assert all(re.fullmatch("s_[0-9a-f]{18}", row["subject"]) for row in rows)
    assert sum(row["late"] == "" for row in rows) == 600
    assert max(float(row["revenue"]) for row in rows) == 50 < max(float(r["uncapped_revenue"]) for r in rows)


def test_the_documented_sql_joins_every_subject_to_its_variant(mixed, monkeypatch, tmp_path):
    trial, subjects, files = mixed
    docs = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    [sql] = re.findall(r"```sql\n(.*?)```", docs, re.DOTALL)
    salt = ok(trial.server.admin.get("/v1/salt"))["salt"]
    database = duckdb.connect()
    database.register("users", pd.DataFrame({"id": subjects}))
    sql = sql.replace("SALT", salt).replace("checkout.parquet", str(files["parquet"][0]))
    assert dict(database.sql(sql).fetchall()) == dict(zip(subjects, trial.variants(subjects), strict=True))
    assert salt not in files["csv"][1].read_text()


def test_a_contextual_bandit_agrees_and_has_no_fixed_horizon_test(server, tmp_path, wait_for):
    policy = {"type": "thompson", "by": "device"}
    trial, liked = varied(server, ["control", "green"], policy=policy), {"phone": "green", "@desk": "control"}

    def reweigh(floor):
        ok(trial.put(policy=policy | {"floor": floor}))  # a new policy's weights are worked out at once
        wait_for(lambda: trial.assign(people(1)[0], record=False)["epoch"] == trial.status()["epoch"])

    visit(trial, 30)
    reweigh(0.2)
    devices = dict(zip(people(600), list(liked) * 300, strict=True))
    requests = [
        {"experiment": trial.key, "subject": one, "attributes": {"device": devices[one]}} for one in devices
    ]
    served = zip(devices, ok(server.backend.post("/v1/assign/batch", json=requests)), strict=True)
    trial.track_all([one for one, answer in served if answer["variant"] == liked[devices[one]]], value=9)
    reweigh(0.1)
    visit(trial, 300, 2)
    trial.do("stop")
    rows, sidecar = save(trial, tmp_path / "rows.csv")
    found = analysed(rows, sidecar)
    assert_agrees(found, trial.status())
    assert "classical" not in json.dumps(found)
    assert found["correlations"] == []
    assert pd.read_csv(rows).groupby(["epoch", "variant"]).probability.nunique().max() > 1


def test_an_announced_verdict_survives_and_the_webhook_does_not(server, tmp_path, wait_for):
    trial = Trial(server, metrics=[{"key": "buy", "window": "PT1S"}], webhook=WEBHOOK)
    subjects = people(600)
    green = [one for one, key in zip(subjects, trial.variants(subjects), strict=True) if key == "green"]
    trial.track_all([*green[:200], *subjects[:60]])

    def recorded():
        return ok(server.admin.get(f"{trial.path}/export/sidecar"))["announced"]

    wait_for(recorded)
    running = analysed(*save(trial, tmp_path / "rows.csv"))
    assert "classical" not in json.dumps(running)
    trial.do("stop", winner="green")
    rows, sidecar = save(trial, tmp_path / "rows.csv")
    found, live = analysed(rows, sidecar), trial.status()
    assert_agrees(found, live)
    assert found["decision"] == live["decision"]
    assert found["decision"]["decided_at"] == recorded()[0]["at"]
    assert found["metrics"][0]["comparisons"][0]["classical"]["z"]["p_value"] < 1e-6
    assert not re.search("private-path|whsec", sidecar.read_text())


def test_files_that_do_not_belong_together_are_named(mixed, tmp_path):
    rows, sidecar = mixed[2]["csv"]
    lines, document = rows.read_text().splitlines(keepends=True), json.loads(sidecar.read_text())
    with pytest.raises(Invalid, match=r"'epoch'.*older than these rows"):
        analysed(rows, document | {"epochs": document["epochs"][:1]})
    with pytest.raises(Invalid, match="must be the sidecar"):
        analysed(rows, rows)
    with pytest.raises(Invalid, match="--alpha does not go with --experiment"):
        analysed(rows, sidecar, alpha=0.1)
    edited = tmp_path / "edited.csv"
    edited.write_text("".join(lines + lines[-1:]))
    with pytest.raises(Invalid, match=r"row 1202.*repeated"):
        analysed(edited, sidecar)
    edited.write_text("".join(lines[:-200]))
    assert analysed(edited, sidecar)["source"]["notes"] == [
        "The table has 1,000 subjects, but the server had 1,200."
    ]


def test_refusals(server, tmp_path):
    trial = Trial(server)
    assert server.admin.get(f"{trial.path}/export").text.count("\n") == 1
    for path in (f"{trial.path}/export", f"{trial.path}/export/sidecar", "/v1/salt"):
        assert server.backend.get(path).status_code == 403
    refused(server.admin.get(f"{trial.path}/export?format=xls"), 400, "format")
    refused(server.admin.get("/v1/experiments/no-such-one/export"), 404, "no-such-one")
    trial.do("stop")
    trial.do("archive")
    refused(server.admin.get(f"{trial.path}/export"), 409, "archived")
    with pytest.raises(Conflict, match="archived"):
        save(trial, tmp_path / "rows.csv")
    assert not list(tmp_path.iterdir())


def wide(server):
    """Its CSV is larger than all the buffers on the way, so the export waits for its reader."""
    attributes = dict.fromkeys("abcde", "𝐱" * 64)
    trial = Trial(server, segments=[{"key": key, "values": [value]} for key, value in attributes.items()])
    for _ in range(6):
        trial.assign_all(people(2500), attributes=attributes)
    return trial


def test_an_export_that_is_cut_short_is_no_file(server, tmp_path):
    trial, kept = wide(server), tmp_path / "kept.csv"
    kept.write_text("an older export")
    trial.do("stop")
    sidecar = ok(server.admin.get(f"{trial.path}/export/sidecar"))
    received = io.BytesIO()
    with server.client(server.admin_token).stream("GET", f"{trial.path}/export") as response:
        with (
            allocator.Client(server.url, server.admin_token) as client,
            pytest.raises(Conflict, match="archived"),
        ):
            client.export(trial.key, kept, progress=lambda _, once=[trial]: once and once.pop().do("archive"))
        with pytest.raises(httpx.RemoteProtocolError):
            received.writelines(response.iter_bytes())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an older export"]

    kept.write_bytes(received.getvalue())
    assert "THE EXPORT FAILED" in kept.read_text()
    with pytest.raises(Invalid):
        analysed(kept, sidecar)
    with pytest.raises(pd.errors.ParserError):
        pd.read_csv(kept)


def test_when_redis_goes_away_no_parquet_file_is_finished(start_redis, start_server, wait_for):
    redis = start_redis()
    server = start_server("--redis-url", redis.url)
    trial = Trial(server, expected_subjects=2 * 10**9)  # so many buckets that the export takes minutes
    trial.assign_all(people(100))

    def calls():
        return redis.client.info("commandstats").get("cmdstat_hgetall", {}).get("calls", 0)

    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(server.admin.get, f"{trial.path}/export?format=parquet")
        wait_for(lambda: calls() > 20_000)
        redis.kill()
        refused(answer.result(), 503, "Redis")


def test_a_reader_that_leaves_ends_the_process(server, wait_for):
    trial, before = wide(server), set(server.descendants())
    with server.client(server.admin_token).stream("GET", f"{trial.path}/export"):
        [writer] = set(server.descendants()) - before
    wait_for(lambda: not writer.is_running())


def test_the_commands(mixed, tmp_path):
    trial = mixed[0]

    def run(*arguments):
        done = subprocess.run(
            [*ALLOCATOR, *arguments], env=trial.server.env, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    advice = run("export", trial.key).splitlines()[-1].split()
    assert advice == ["allocator", "analyze", f"{trial.key}.csv", "--experiment", f"{trial.key}.sidecar.json"]
    assert "1,200 subjects" in run(*advice[1:])
    assert run("salt").strip() == ok(trial.server.admin.get("/v1/salt"))["salt"]


def test_a_later_sidecar_does_not_age_the_rows(server, tmp_path):
    trial = Trial(server, metrics=[{"key": "buy", "window": "PT1H"}])
    trial.assign_all(people(50))
    rows, _ = save(trial, tmp_path / "rows.csv")
    trial.do("stop")
    later = ok(server.admin.get(f"{trial.path}/export/sidecar")) | {"exported_at": "2100-01-01T00:00:00Z"}
    found = analysed(rows, later | {"stopped_at": 4e9})
    assert (found["state"], found["metrics"][0]["comparisons"][0]["matured"]) == ("running", None)
