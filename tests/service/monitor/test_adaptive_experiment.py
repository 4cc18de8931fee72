"""An adaptive experiment's whole life on a real server, with a variant that joins and one that breaks."""

from tests.service.monitor.test_loop import visit
from tests.support.trial import TWO, Trial, ok
from tests.support.waiting import wait_for


def test_it_earns_before_its_verdict_and_gives_a_late_variant_its_trial(server):
    trial = Trial(server, policy={"type": "adaptive"}, metrics=[{"key": "buy", "window": "PT1H"}])

    def weights():
        return {one["key"]: one["weight"] for one in trial.status()["variants"]}

    def leads(variant, rates):
        visit(trial, 100, rates)
        return weights()[variant] > 0.9 and trial.status()["decision"]["variant"] == variant

    wait_for(lambda: leads("green", {"control": 0.2, "green": 0.5}))
    assert trial.status()["decision"]["reason"] == "windows_open"

    ok(trial.put(variants=[*TWO, {"key": "blue"}]))
    wait_for(lambda: abs(weights()["blue"] - 1 / 3) < 0.01)
    # All rates fall, so that blue converts less often than green used to.
    wait_for(lambda: leads("blue", {"control": 0.06, "green": 0.15, "blue": 0.45}))
    assert not trial.status()["health"]["sample_ratio"]["alarm"]

    trial.do("variants/blue/disable")
    wait_for(lambda: leads("green", {"control": 0.06, "green": 0.15}))
    assert weights()["blue"] == 0
