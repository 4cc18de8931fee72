"""Page timings from browsers, on a real server: their mean, their p95, and the days."""

import numpy as np
import pytest

from allocator import Client
from allocator.cli.main import main
from tests.support.recounted import RecountedTrial
from tests.support.trial import ok, people, refused

P95 = {"key": "load", "type": "quantile", "quantile": 0.95, "guardrail": True, "goal": "decrease"}
MEAN = {"key": "load_mean", "type": "mean", "goal": "decrease"}


@pytest.fixture(scope="module")
def slowed(journalled):
    """Green converts better, and takes the p95 of a load from 1.5 to 3.8 s. One subject's timing is wild."""
    trial, rng, timings = RecountedTrial(journalled, segments=["device"]), np.random.default_rng(1), {}
    load, browser = {"event": trial.named("load")}, journalled.client()
    ok(trial.put(metrics=[{"key": "buy"}, P95 | load, MEAN | load | {"cap": 1e10}]))
    for key, subjects in trial.enrol(people(800), attributes={"device": "phone"}).items():
        trial.track_all(subjects[:: 10 if key == "control" else 3])
        values = rng.lognormal(-0.82, 0.5, 2 * len(subjects)) * (1.5 if key == "control" else 3.8)
        timings[key] = values = np.append(values.round(3), [1e9] * (key == "control"))
        sent = [
            load | {"subject": one, "value": x} for one, x in zip(subjects * 3, values.tolist(), strict=False)
        ]
        sent.append(load | {"subject": subjects[1]})
        for start in range(0, len(sent), 100):
            ok(browser.post("/v1/events", json=sent[start : start + 100]))
    return trial, timings


def test_a_slower_page_is_harm_and_the_figures_are_exact(slowed):
    trial, timings = slowed
    status = trial.recounted()
    _, p95, mean = status["metrics"]
    exact = [np.quantile(one, 0.95, method="inverted_cdf") for one in timings.values()]
    assert [one["mean"] for one in p95["variants"]] == exact
    assert [one["mean"] for one in status["segments"][0]["metrics"][1]["variants"]] == exact
    assert [one["mean"] for one in mean["variants"]] == pytest.approx(
        [one.mean() for one in timings.values()]
    )
    assert mean["comparisons"][0]["lift"] == pytest.approx(3.8 / 1.5 - 1, abs=0.25)
    assert p95["uncounted"]["no_value"] == 2
    assert (status["decision"]["reason"], status["decision"]["variant"]) == ("guardrail_harm", "green")
    history = ok(trial.server.admin.get(f"{trial.path}/history?metric=load"))
    assert [one["mean"][-1] for one in history["variants"]] == exact
    assert "Likely p95 of load" in trial.server.admin.get(f"{trial.path}/report").text


def test_a_new_experiment_has_no_days_yet(journalled):
    days = ok(journalled.admin.get(f"{RecountedTrial(journalled).path}/days"))
    assert (days["by_enrolment"], days["since_enrolment"], days["fading"]) == ([], [], None)


def test_the_days_reach_the_client_and_the_terminal(slowed, monkeypatch, capsys):
    trial, server = slowed[0], slowed[0].server
    trial.recounted()
    with Client(server.url, token=server.admin_token) as client:
        for metric in ("buy", "load"):
            days = client.days(trial.key, metric=metric).by_enrolment
            assert sum(one.subjects for one in days) == 800
            assert max(days, key=lambda one: one.subjects).smoothed.lift > 1
            assert not any(one.closed for one in days)
    monkeypatch.setenv("ALLOCATOR_URL", server.url)
    monkeypatch.setenv("ALLOCATOR_ADMIN_TOKEN", server.admin_token)
    with pytest.raises(SystemExit):
        main(["days", trial.key, "--metric", "load"])
    assert f"{days[0].date} (open)" in capsys.readouterr().out
    refused(server.admin.get(f"{trial.path}/days?variant=blue"), 400, "`variant`", "'blue'")
