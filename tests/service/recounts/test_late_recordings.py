import time

from tests.support.recounted import RecountedTrial
from tests.support.trial import ok, people, stamp
from tests.support.waiting import wait_for

BUY = {"key": "buy", "type": "value", "server_only": False, "cap": 10_000}


def test_a_purchase_that_overtakes_its_recording_counts_and_an_earlier_one_does_not(journalled):
    trial, (cookie, login, prompt) = RecountedTrial(journalled, metrics=[BUY]), people(3)
    trial.enrol([prompt])
    trial.track(cookie, value=1000)
    time.sleep(1)
    shown = time.monotonic()
    assert trial.track(login, same_as=cookie, value=30) == trial.track(login, value=4) == "unmatched"
    ok(journalled.anyone.post("/v1/events", json={"subject": cookie, "event": trial.event, "value": 500}))
    # The request's own journey makes the enrolment a little later than this says.
    late = {"experiment": trial.key, "subject": cookie, "epoch": 0, "age": time.monotonic() - shown + 0.5}
    ok(journalled.anyone.post("/v1/assign", json=late))
    trial.track(cookie, value=200)
    wait_for(lambda: trial.sum("total") == 234, 60)
    assert (trial.counts(), trial.metric()["uncounted"]["not_enrolled"]) == ((2, 1), 2)


def test_the_counters_and_the_recount_start_the_window_when_the_variant_was_shown(journalled):
    brief = BUY | {"window": "PT0.5S"}
    trial, (late, prompt) = RecountedTrial(journalled, metrics=[brief]), people(2)
    time.sleep(1)
    now = time.time()
    trial.assign(late, age=1e9)  # taken as the experiment's own age
    trial.assign(prompt)
    assert trial.track_all([late, prompt], value=1, timestamp=stamp(now + 0.4))["counted"] == 1
    trial.edit(metrics=[brief, brief | {"key": "again"}])
    assert trial.sum("total") == trial.sum("total", "again") == 1
