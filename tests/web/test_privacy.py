"""What a caller without a token can learn, and what it can spoil."""

from collections import Counter

import pytest

from tests.support.trial import Trial, ok, people, refused

PHONES = {"attribute": "device", "equals": "phone"}
GOOGLEBOT = {"user-agent": "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"}


def weights(control, green):
    return [{"key": "control", "weight": control}, {"key": "green", "weight": green}]


def told(trial, subject, attributes):
    """All that a stranger hears about a subject in this experiment, by the routes that enrol nobody first."""
    anyone = trial.server.anyone
    request = {"experiment": trial.key, "subject": subject, "attributes": attributes}
    context = {"context": {"targetingKey": subject, **attributes}}
    event = {"subject": subject, "event": trial.event}
    flags = ok(anyone.post("/ofrep/v1/evaluate/flags", json=context))["flags"]
    return [
        [flag for flag in flags if flag["key"] == trial.key],
        ok(anyone.post("/v1/assign", json=request | {"record": False})),
        ok(anyone.post("/v1/assign/batch", json=[request | {"record": False, "epoch": 0}])),
        ok(anyone.post("/v1/events", json=event)),
        ok(anyone.post("/v1/assign", json=request)),
        ok(anyone.post(f"/ofrep/v1/evaluate/flags/{trial.key}", json=context)),
        ok(anyone.post("/v1/beacon", json={"assignments": [request], "event": event})),
    ]


CHANGES = {
    "nothing": lambda trial: None,
    "a later epoch": lambda trial: (trial.do("pause"), trial.do("resume")),
    "paused": lambda trial: trial.do("pause"),
    "no traffic": lambda trial: ok(trial.put(traffic=0)),
    "stopped": lambda trial: trial.do("stop", winner="green"),
}


@pytest.mark.parametrize("device", ["phone", "desktop"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_stranger_hears_the_same_of_one_who_took_part_and_one_who_did_not(server, change, device):
    trial = Trial(server, variants=weights(1, 0), targeting=PHONES)
    member, login, outsider = people(3)
    assert trial.assign(member, attributes={"device": "phone"})["reason"] == "assigned"
    ok(server.backend.post("/v1/links", json={"subject": login, "same_as": member}))
    CHANGES[change](trial)
    heard = [told(trial, subject, {"device": device}) for subject in (member, login, outsider)]
    assert heard[0] == heard[1] == heard[2]


@pytest.mark.parametrize("change", ["a later epoch", "paused", "no traffic"])
def test_a_subject_keeps_its_variant_all_the_same(server, change):
    trial, [member] = Trial(server, variants=weights(0, 1)), people(1)
    trial.assign(member)
    ok(trial.put(variants=weights(1, 0)))
    CHANGES[change](trial)
    [flag], preview, [early], _, assigned, one_flag, _ = told(trial, member, {})
    assert {answer["variant"] for answer in (flag, preview, early, assigned, one_flag)} == {"green"}
    assert "DISABLED" not in (flag["reason"], one_flag["reason"])  # a provider would give the default
    assert (trial.assign(member)["reason"], trial.assign(member)["epoch"]) == ("returning", 0)


def test_enrolling_changes_neither_a_preview_nor_an_etag(start_server):
    server = start_server()
    trial, cookies, logins = Trial(server, traffic=0.5), people(20), people(20)
    for cookie, login in zip(cookies, logins, strict=True):
        ok(server.backend.post("/v1/links", json={"subject": login, "same_as": cookie}))

    def etags():
        contexts = [{"context": {"targetingKey": subject}} for subject in cookies + logins]
        return [server.anyone.post("/ofrep/v1/evaluate/flags", json=one).headers["etag"] for one in contexts]

    before = etags()
    assert trial.reasons(logins)["assigned"] > 0
    assert etags() == before


def test_a_layer_does_not_tell_who_was_in_its_other_experiment(server, key):
    first, (member, outsider) = Trial(server, layer={"key": key, "share": 1}), people(2)
    first.assign(member)
    ok(first.put(layer={"key": key, "share": 0.000001}))
    second = Trial(server, variants=weights(1, 0), layer={"key": key, "share": 0.999999})
    assert told(second, member, {}) == told(second, outsider, {})
    assert second.assign(member)["reason"] == "excluded"


def test_a_refused_beacon_enrols_nobody(server):
    trial = Trial(server)
    request, event = {"experiment": trial.key, "subject": 1}, {"subject": 1, "event": trial.event}
    for wrong, status in (
        ({"timestamp": "2020-01-01T00:00:00Z"}, 403),
        ({"same_as": 2}, 403),
        ({"subject": "undefined"}, 400),
    ):
        refused(
            server.anyone.post("/v1/beacon", json={"assignments": [request], "event": event | wrong}), status
        )
    assert trial.counts() == (0, 0)
    assignments = [request, request | {"subject": 2, "same_as": 3}]
    ok(server.anyone.post("/v1/beacon", json={"assignments": assignments, "event": event}))
    assert trial.counts() == (1, 1)


def visit(trial, client, cities, **fields):
    requests = [
        {"experiment": trial.key, "subject": subject, "attributes": {"city": city}, **fields}
        for subject, city in zip(people(len(cities)), cities, strict=True)
    ]
    for start in range(0, len(requests), 100):
        ok(client.post("/v1/assign/batch", json=requests[start : start + 100]))


def rows(trial):
    return Counter({one["value"]: one["subjects"] for one in trial.status()["segments"]})


def test_a_preview_takes_no_row(server):
    trial, real = Trial(server, segments=["city"]), [f"city {number}" for number in range(20)]
    for client in (server.anyone, server.backend):
        visit(trial, client, people(30), record=False)
        for city in people(3):
            ok(client.post("/ofrep/v1/evaluate/flags", json={"context": {"targetingKey": 1, "city": city}}))
    visit(trial, server.backend, real)
    assert rows(trial) == Counter(real)


def test_a_value_that_gets_its_row_after_a_preview_records_the_variant_that_was_shown(server, wait_for):
    trial = Trial(server, policy={"type": "thompson", "by": "city"}, segments=["city"])
    for attributes, liked, count in (({"city": "Oslo"}, "control", 900), ({}, "green", 300)):
        subjects = people(count)
        given = trial.variants(subjects, attributes=attributes)
        trial.track_all([one for one, variant in zip(subjects, given, strict=True) if variant == liked])
    wait_for(lambda: trial.variants(people(100), record=False).count("green") > 85)

    subjects, rome = people(100), {"attributes": {"city": "Rome"}}
    shown = trial.assign_all(subjects, record=False, **rome)
    assert trial.variants(subjects, epoch=shown[0]["epoch"], **rome) == [one["variant"] for one in shown]


def visit_singly(trial, cities):
    for subject, city in zip(people(len(cities)), cities, strict=True):
        request = {"experiment": trial.key, "subject": subject, "attributes": {"city": city}}
        ok(trial.server.anyone.post("/v1/assign", json=request))


def test_one_id_takes_one_row_and_is_counted_in_it(server):
    trial, cities = Trial(server, segments=["city"]), people(16)
    requests = [{"experiment": trial.key, "subject": 1, "attributes": {"city": city}} for city in cities]
    ok(server.anyone.post("/v1/assign/batch", json=requests[:8]))
    for request in requests[8:]:
        ok(server.anyone.post("/v1/assign", json=request))
        ok(server.backend.post("/v1/assign", json=request))
    real = [f"city {number}" for number in range(19)]
    visit(trial, server.backend, real)
    assert rows(trial) == Counter([cities[0], *real])


def test_batches_of_junk_leave_real_values_their_rows(server):
    trial = Trial(server, segments=["city"])
    for _ in range(2):
        visit(trial, server.anyone, people(10) * 10)
    real = [f"city {number}" for number in range(6)] * 3
    visit_singly(trial, real)
    found = rows(trial)
    assert (len(found), [found[city] for city in real]) == (2 + 6 + 1, [3] * 18)


def test_later_rows_need_more_visitors_and_the_last_can_be_had(server):
    trial = Trial(server, segments=["city"])
    for filled, city, needed in ((8, "Oslo", 5), (3, "Rome", 25), (6, "Lima", 250)):
        visit(trial, server.backend, people(filled))
        visit(trial, server.anyone, people(1) * 300)
        visit_singly(trial, [city] * (needed + 1))
        assert rows(trial)[city] == 2
    assert len(rows(trial)) == 20 + 1


def test_crawlers_get_the_winner_where_people_do(server):
    trial = Trial(server, targeting=PHONES)

    def crawled(device="phone"):
        request = {"experiment": trial.key, "subject": 1, "attributes": {"device": device}}
        answer = ok(server.anyone.post("/v1/assign", json=request, headers=GOOGLEBOT))
        assert answer["reason"] == "bot"
        return answer["variant"]

    assert crawled() == "control"
    trial.do("stop", winner="green")
    assert (crawled(), crawled("desktop")) == ("green", "control")
    trial.do("archive")
    assert crawled() == "green"
    trial.do("stop")
    assert crawled() == "control"
