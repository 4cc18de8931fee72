"""What a verdict waits for, and what keeps it from shipping by itself."""

import shutil
import subprocess
import time

import pytest

from tests.support.recounted import RecountedTrial, sums
from tests.support.server import ALLOCATOR
from tests.support.trial import ok, people, refused, stamp
from tests.support.waiting import wait_for

BUY = {"key": "buy", "window": "PT1S"}
AT_ONCE = {"grace": "PT0S"}


def green_wins(trial, event=None):
    """The events are dated, so that a slow machine cannot push them out of their window."""
    began = time.time()
    arms = trial.enrol(people(400))
    trial.track_all(
        arms["green"][::2] + arms["control"][:5], event=event or trial.event, timestamp=stamp(began)
    )
    return arms


def test_nothing_ships_by_itself_on_a_primary_metric_that_was_chosen_afterwards(journalled):
    trial = RecountedTrial(journalled, metrics=[BUY | {"window": "P7D"}], analysis=AT_ONCE, auto_stop=True)
    green_wins(trial, trial.named("click"))
    click = BUY | {"key": "click", "event": trial.named("click")}
    trial.edit(metrics=[click, BUY | {"window": "P7D"}])
    decision = trial.decided("ship")
    assert decision["changed_rules"] == ["click replaced buy as the primary metric"]
    assert "click replaced buy as the primary metric, so nothing ships by itself" in decision["summary"]
    wait_for(lambda: any(line.startswith("Ship green") for line in trial.log()), 60)
    assert trial.status()["state"] == "running"

    ok(trial.put(metrics=[click], ends_after="PT1S"))
    wait_for(lambda: trial.status()["state"] == "stopped", 60)
    assert trial.status()["winner"] is None


def test_a_recounted_metric_that_was_planned_ships_by_itself(journalled):
    planned = BUY | {"where": {"not": {"attribute": "test", "equals": True}}}
    trial = RecountedTrial(journalled, metrics=[planned], analysis=AT_ONCE, auto_stop=True)
    green_wins(trial)
    wait_for(lambda: trial.status()["winner"] == "green", 60)
    assert trial.status()["decision"]["action"] == "ship"


@pytest.mark.extra
def test_a_verdict_stands_while_other_events_come_and_a_metric_is_added(journalled):
    trial = RecountedTrial(journalled, metrics=[BUY], analysis=AT_ONCE)
    arms = green_wins(trial)
    trial.decided("ship")
    wait_for(lambda: any(line.startswith("Ship green") for line in trial.log()), 60)
    for subject in arms["control"][:15]:
        trial.send("other", [subject])
        time.sleep(0.05)
        assert trial.status()["decision"]["action"] == "ship"
    other = {"key": "other", "event": trial.named("other"), "goal": "none"}
    assert trial.edit(metrics=[BUY, other])["decision"]["action"] == "ship"
    assert sum("Ship green" in line or "ithdrawn" in line for line in trial.log()) == 1


@pytest.mark.extra
def test_a_broken_journal_shows_and_holds_the_verdict_until_it_is_mended(start_server):
    server = start_server()
    trial = RecountedTrial(server, metrics=[BUY], analysis=AT_ONCE, auto_stop=True)
    trial.enrol(people(2))
    files = wait_for(lambda: list(server.data_dir.glob("journal/**/*.parquet")), 60)
    intact = {path: path.read_bytes() for path in files}
    for path, content in intact.items():
        path.write_bytes(bytes(len(content)))

    arms = green_wins(trial)
    wait_for(lambda: trial.status()["health"].get("journal", {}).get("problem"), 60)
    time.sleep(1.5)
    status = trial.status()
    assert any("The journal has a problem" in warning for warning in status["health"]["warnings"])
    assert (status["subjects"], status["state"], status["decision"]["action"]) == (402, "running", "leading")

    ok(trial.put(exclude=[{"subjects": arms["green"][:1], "why": "Our own"}]))
    status = trial.status()
    assert (status["decision"]["reason"], status["excluded"][0]["subjects"]) == ("recounting", None)
    ok(trial.put(exclude=[]))
    for path, content in intact.items():
        path.write_bytes(content)
    wait_for(lambda: trial.status()["winner"] == "green", 90)


@pytest.mark.extra
def test_archived_results_outlive_the_files_and_are_in_a_backup(start_server, tmp_path):
    server = start_server()
    trial = RecountedTrial(server, metrics=[BUY], analysis=AT_ONCE)
    arms = green_wins(trial)
    trial.send("load", arms["green"], value=3)
    load = {"key": "load", "type": "quantile", "quantile": 0.9, "event": trial.named("load")}
    trial.edit(metrics=[BUY, load], exclude=[{"subjects": arms["green"][:3], "why": "Our own"}])
    trial.do("stop")
    trial.do("archive")
    archived = wait_for(lambda: (first := trial.status()) == (time.sleep(1) or trial.status()) and first, 60)
    assert sums(archived, "load", "subjects", "conversions") == (397, len(arms["green"]) - 3)

    server.stop()
    shutil.rmtree(server.data_dir / "journal")
    server.start()
    assert trial.status()["metrics"] == archived["metrics"]
    for words in (["backup", tmp_path / "backup"], ["restore", tmp_path / "backup", "--replace"]):
        subprocess.run([*ALLOCATOR, *words], env=server.env, check=True)
    assert (
        wait_for(lambda: server.admin.get(f"{trial.path}/status").json().get("metrics"))
        == archived["metrics"]
    )


@pytest.mark.extra
def test_an_experiment_from_before_the_journal_goes_on_and_says_what_is_covered(
    start_server, start_redis, tmp_path
):
    url = start_redis().url
    server = start_server("--redis-url", url)
    trial, early, late = RecountedTrial(server), people(30), people(20)
    trial.enrol(early)
    trial.track_all(early[:10])
    stopped = RecountedTrial(server)
    stopped.enrol(early)
    stopped.do("stop")
    server.stop()

    trial.server = stopped.server = start_server("--redis-url", url, "--journal", tmp_path / "journal")
    refused(stopped.put(exclude=[{"subjects": early[:1], "why": "Our own"}]), 409, "before the journal")
    trial.enrol(late)
    trial.send("seen", early + late[:5])
    status = trial.edit(metrics=[{"key": "buy"}, {"key": "seen", "event": trial.named("seen")}])
    assert sums(status, "buy", "subjects", "conversions") == (50, 10)
    assert sums(status, "seen", "subjects", "conversions") == (20, 5)
    assert status["health"]["journal"]["since"] <= status["metrics"][1]["since"]
    assert "The figures of seen cover only the subjects enrolled from" in status["health"]["warnings"][0]
