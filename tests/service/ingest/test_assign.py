from collections import Counter

import pytest
from scipy.stats import binomtest

from tests.support.trial import Trial, at_once, ok, people, refused

CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"
CUBOT = "Mozilla/5.0 (Linux; Android 10; CUBOT X30) AppleWebKit/537.36 Chrome/120.0.0.0 Mobile Safari/537.36"
GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"


def about(count, total, share):
    """Salts are random, so this fails by chance once in ten million."""
    return binomtest(count, total, share).pvalue > 1e-7


def test_an_answer_has_the_variant_and_its_payload(server):
    trial = Trial(
        server, variants=[{"key": "a", "weight": 0}, {"key": "grün 🎉", "payload": {"c": [1, None]}}]
    )
    answer = {"experiment": trial.key, "variant": "grün 🎉", "payload": {"c": [1, None]}, "epoch": 0}
    assert trial.assign(17) == answer | {"reason": "assigned"}
    assert trial.assign("17") == answer | {"reason": "returning"}


def test_parallel_first_calls_enrol_once(server):
    trial = Trial(server, policy={"type": "thompson"})
    body = {"experiment": trial.key, "subject": "one"}
    answers = at_once(
        server, 100, lambda client, _: ok(client.post("/v1/assign", json=body)), server.server_token
    )
    assert len({answer["variant"] for answer in answers}) == 1
    assert Counter(answer["reason"] for answer in answers) == {"assigned": 1, "returning": 99}
    assert trial.counts() == (1, 0)


def test_a_batch_keeps_its_order_and_an_unknown_experiment_fails_alone(server):
    trial, subjects = Trial(server), people(1200)
    variants = trial.variants(subjects)
    requests = [{"experiment": trial.key, "subject": subject} for subject in reversed(subjects)]
    requests.insert(700, {"experiment": "nothing", "subject": 1})
    answers = ok(server.backend.post("/v1/assign/batch", json=requests))
    unknown = answers.pop(700)
    assert (unknown["variant"], unknown["reason"]) == (None, "unknown_experiment")
    assert [answer["variant"] for answer in answers] == variants[::-1]
    refused(server.anyone.post("/v1/assign", json=requests[700]), 404, "nothing")
    assert ok(server.anyone.post("/v1/assign/batch", json=[])) == []


def test_the_excluded_are_not_in_the_controls_counts(server):
    trial, subjects = Trial(server, traffic=0.1), people(5000)
    answers = trial.assign_all(subjects)
    enrolled = sum(answer["reason"] == "assigned" for answer in answers)
    assert about(enrolled, 5000, 0.1)
    assert {answer["variant"] for answer in answers if answer["reason"] == "excluded"} == {"control"}
    assert trial.track_all(subjects)["counted"] == enrolled
    assert trial.counts() == (enrolled, enrolled)
    assert about(trial.status()["variants"][0]["subjects"], enrolled, 0.5)

    ok(trial.put(traffic=0))
    assert trial.reasons(subjects) == {"returning": enrolled, "excluded": 5000 - enrolled}


def test_new_weights_move_nobody(server):
    trial, old = Trial(server), people(2000)
    before = trial.variants(old)
    ok(trial.put(variants=[{"key": "control", "weight": 10}, {"key": "green", "weight": 90}]))
    assert trial.variants(old) == before
    assert about(trial.variants(people(3000)).count("control"), 3000, 0.1)
    assert not trial.status()["health"]["sample_ratio"]["alarm"]


def test_experiments_draw_independently(server):
    subjects = people(3000)
    pairs = zip(Trial(server).variants(subjects), Trial(server).variants(subjects), strict=True)
    assert about(sum(one == other for one, other in pairs), 3000, 0.5)


def test_force_needs_a_token_or_the_preview_key_and_counts_nothing(server):
    trial = Trial(server)
    body = {"experiment": trial.key, "subject": 1, "force": "green"}
    refused(server.anyone.post("/v1/assign", json=body), 403, "force")
    refused(server.anyone.post("/v1/assign", json=body | {"preview_key": "wröng"}), 403, "force")
    preview = ok(server.admin.get(f"{trial.path}/preview"))
    assert ok(server.anyone.post("/v1/assign", json=body | preview))["reason"] == "forced"
    assert trial.assign(1, force="green")["variant"] == "green"
    assert trial.counts() == (0, 0)


@pytest.mark.parametrize("bad", [{"force": "blue"}, {"covariates": {"nothing": 1}}, {"subject": ""}])
def test_a_batch_with_a_bad_item_enrols_nobody(server, bad):
    trial = Trial(server)
    requests = [{"experiment": trial.key, "subject": subject} for subject in people(900)]
    requests[800] |= bad
    refused(server.backend.post("/v1/assign/batch", json=requests), 400, "[800]", *bad)
    assert trial.counts() == (0, 0)


def test_only_the_backend_assigns_in_a_server_only_experiment(server):
    secret, plain = Trial(server, server_only=True), Trial(server)
    requests = [{"experiment": trial.key, "subject": 1} for trial in (plain, secret)]
    refused(server.anyone.post("/v1/assign", json=requests[1]), 403, "server_only")
    refused(server.anyone.post("/v1/assign/batch", json=requests), 403, "server_only")
    assert plain.counts() == secret.counts() == (0, 0)
    assert secret.assign(1)["reason"] == "assigned"


def test_crawlers_get_the_control_and_leave_no_subject(server):
    trial = Trial(server)
    assert trial.reasons(people(999), user_agent=GOOGLEBOT) == {"bot": 999}
    body = {"experiment": trial.key, "subject": 1}
    answer = ok(server.anyone.post("/v1/assign", json=body, headers={"User-Agent": GOOGLEBOT}))
    assert (answer["variant"], answer["reason"]) == ("control", "bot")
    trial.assign_all(people(99), user_agent=CHROME)
    trial.assign_all(people(1), user_agent=CUBOT)
    assert trial.counts() == (100, 0)


def test_targeting_decides_who_enters_and_moves_nobody(server):
    trial, subjects = Trial(server, targeting={"attribute": "country", "in": ["DE"]}), people(50)
    assert (
        trial.reasons(subjects) == trial.reasons(subjects, attributes={"country": "FR"}) == {"excluded": 50}
    )
    variants = trial.variants(subjects, attributes={"country": "DE"})
    assert trial.variants(subjects, attributes={"country": "FR"}) == variants
    trial.do("stop", winner="green")
    assert trial.assign("new", attributes={"country": "DE"})["variant"] == "green"
    assert trial.assign("new", attributes={"country": "FR"})["variant"] == "control"


def enrolled_in(trial, subjects):
    answers = zip(subjects, trial.assign_all(subjects), strict=True)
    return {subject for subject, answer in answers if answer["reason"] != "excluded"}


def test_a_layer_is_shared_without_overlap_in_either_order(server, key):
    half = {"key": key, "share": 0.5}
    one, other = Trial(server, layer=half), Trial(server, layer=half)
    for first, second in ((one, other), (other, one)):
        subjects = people(1500)
        taken = enrolled_in(first, subjects)
        assert enrolled_in(second, subjects) == set(subjects) - taken
        assert about(len(taken), 1500, 0.5)
    refused(Trial(server).put(layer={"key": key, "share": 0.01}), 409, "layer", "100%")
    one.do("stop")
    Trial(server, layer=half)


def test_a_share_that_changes_hands_puts_nobody_in_both(server, key):
    one, subjects = Trial(server, layer={"key": key, "share": 0.8}), people(1000)
    taken = enrolled_in(one, subjects)
    ok(one.put(layer={"key": key, "share": 0.2}))
    other = Trial(server, layer={"key": key, "share": 0.8})
    assert enrolled_in(other, subjects) == set(subjects) - taken
    assert enrolled_in(one, subjects) == taken


def test_the_holdout_is_the_same_people_everywhere(start_server):
    server = start_server()
    early, subjects = Trial(server), people(2000)
    early.assign_all(subjects)
    ok(server.admin.put("/v1/holdout", json={"share": 0.2}))
    one, other = Trial(server), Trial(server)
    admitted = enrolled_in(one, subjects)
    assert about(len(admitted), 2000, 0.8)
    assert enrolled_in(other, subjects) == admitted
    assert early.reasons(subjects) == {"returning": 2000}
    one.do("stop", winner="green")
    assert one.variants(subjects) == ["green" if subject in admitted else "control" for subject in subjects]


def test_a_preview_counts_nothing_and_its_epoch_enrols_what_was_previewed(server):
    trial, subjects = Trial(server), people(60)
    previews = trial.assign_all(subjects, record=False)
    assert {answer["reason"] for answer in previews} == {"preview"}
    assert trial.counts() == (0, 0)
    ok(trial.put(variants=[{"key": "control", "weight": 0}, {"key": "green"}]))
    recorded = trial.assign_all(subjects, epoch=previews[0]["epoch"])
    assert recorded == [answer | {"reason": "assigned"} for answer in previews]
    assert trial.reasons(subjects, record=False) == {"returning": 60}
    assert set(trial.variants(people(30), epoch=999)) == {"green"}


def test_recording_only_some_previewed_variants_raises_the_alarm(server):
    trial, subjects = Trial(server, variants=[{"key": key} for key in "abc"]), people(900)
    previews = trial.variants(subjects, record=False)
    trial.assign_all([subject for subject, variant in zip(subjects, previews, strict=True) if variant != "c"])
    status = trial.status()
    assert status["health"]["sample_ratio"]["alarm"]
    assert status["decision"]["action"] == "investigate"


def test_segments_have_a_bounded_number_of_values_fixed_at_enrolment(server):
    trial, subjects = Trial(server, segments=["city", {"key": "plan", "values": ["pro"]}]), people(30)
    requests = [
        {
            "experiment": trial.key,
            "subject": subject,
            "attributes": {"city": f"c{at}", "plan": ["pro", "x"][at % 2]},
        }
        for at, subject in enumerate(subjects)
    ]
    ok(server.backend.post("/v1/assign/batch", json=requests))
    trial.assign_all(subjects, attributes={"city": "c0", "plan": "pro"})
    found = {(one["attribute"], one["value"]): one["subjects"] for one in trial.status()["segments"]}
    cities = {("city", f"c{at}"): 1 for at in range(20)}
    assert found == cities | {("city", None): 10, ("plan", "pro"): 15, ("plan", None): 15}
