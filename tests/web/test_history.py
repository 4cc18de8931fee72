import pytest

from tests.support.trial import Trial, ok, people, refused


def test_without_a_journal_the_days_name_the_option(server):
    refused(server.admin.get(f"{Trial(server).path}/days"), 409, "--journal")


def test_history_gains_a_point_an_epoch_and_ends_at_the_status(server):
    trial = Trial(server)
    assert ok(server.admin.get(f"{trial.path}/history"))["time"] == []
    first, second = people(60), people(30)
    trial.assign_all(first)
    ok(trial.put(variants=[{"key": "control", "weight": 1}, {"key": "green", "weight": 3}]))
    trial.assign_all(second)
    trial.track_all(first[::2] + second[::2])

    history, [comparison] = ok(server.admin.get(f"{trial.path}/history")), trial.metric()["comparisons"]
    assert history["subjects"] == [60, 90]
    assert history["variants"][1]["weight"] == [0.5, 0.75]
    assert history["opened"][0] - 1 < history["time"][0] <= history["time"][1]
    interval = comparison["sequential"]["lift_interval"]
    assert history["comparison"]["lift_interval"][-1] == pytest.approx(interval)
    swapped = ok(server.admin.get(f"{trial.path}/history", params={"baseline": "green"}))["comparison"]
    assert swapped["difference"][-1] == pytest.approx(-comparison["difference"])


@pytest.mark.parametrize("route", ["history", "stream"])
def test_refusals(server, route):
    path = f"{Trial(server).path}/{route}"
    refused(server.anyone.get(path), 401)
    refused(server.backend.get(path), 403)
    refused(server.admin.get(path, params={"metric": "nope"}), 400, "metric", "nope")
    refused(server.admin.get(path, params={"variant": "control"}), 400, "different")
    refused(server.admin.get(path, params={"metrik": "buy"}), 400, "metrik")
    refused(server.admin.get(f"/v1/experiments/absent/{route}"), 404)
