import asyncio
import enum
import time

import pytest

from allocator_client import AsyncClient, Client, Invalid, cache
from tests.support.trial import people

CRAWLER, BROWSER = "Googlebot/2.1", "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
ALL_GREEN = {
    "variants": [
        {"key": "control", "weight": 0},
        {"key": "green", "weight": 1, "payload": {"color": "#0a0"}},
    ],
    "metrics": [{"key": "purchase"}],
}


@pytest.fixture
def green(admin, key):
    admin.put_experiment(key, ALL_GREEN)
    return key


@pytest.fixture
def patient(monkeypatch):
    """For tests that count requests, which a busy machine must not cause by letting a lease run out."""
    monkeypatch.setattr(cache, "LEASE_SECONDS", 60)


@pytest.fixture
def cached(relay, server):
    with Client(relay.url, server.server_token, timeout=20, cache=True) as client:
        yield client


def said(answer):
    return answer.variant, answer.reason


@pytest.mark.usefixtures("patient")
def test_a_returning_subject_needs_no_request_and_gets_a_payload_of_its_own(cached, relay, backend, green):
    cached.assign(green, "ann").payload.clear()
    cached.assign(green, "ann").payload.clear()
    assert cached.assign(green, "ann") == backend.assign(green, "ann")
    assert relay.assigns == [["ann"]]


@pytest.mark.usefixtures("patient")
def test_previews_crawlers_and_forced_variants_are_answered_as_without_it(cached, relay, admin, green):
    reasons = [cached.assign(green, "ann", record=record).reason for record in (False, False, True, False)]
    assert reasons == ["preview", "preview", "assigned", "returning"]
    assert said(cached.assign(green, "ann", force="control")) == ("control", "forced")
    for _ in range(2):
        assert said(cached.assign(green, "ann", user_agent=CRAWLER)) == ("control", "bot")
        assert said(cached.assign(green, "ann", user_agent=BROWSER)) == ("green", "returning")
    assert (len(relay.assigns), admin.status(green).subjects) == (7, 1)
    with pytest.raises(Invalid):
        cached.assign(green, ["ann"])


@pytest.mark.usefixtures("patient")
def test_a_winner_is_asked_for_once_and_keeps_its_targeting(cached, relay, admin, backend, green):
    class Plan(str, enum.Enum):  # noqa: UP042
        PRO = "pro"

    admin.put_experiment(green, ALL_GREEN | {"targeting": {"attribute": "plan", "equals": "pro"}})
    admin.stop(green, "green")
    for subject, plan in zip(people(8), 2 * ["pro", "free", Plan.PRO, ["free", "pro"]], strict=True):
        asked = {"attributes": {"plan": plan}}
        assert cached.assign(green, subject, **asked) == backend.assign(green, subject, **asked)
    assert len(relay.assigns) == 2
    assert cached.assign(green, "None", attributes={"plan": "pro"}).reason == "anonymous"

    cookie, user, other = people(3)
    cached.assign(green, user, same_as=cookie, attributes={"plan": "pro"})
    assert not backend.link(other, cookie)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(("holdout", "rollout"), [(0.5, None), (0, 0.5)])
def test_a_winner_for_some_is_kept_by_subject(start_server, holdout, rollout):
    server = start_server()
    with Client(server.url, server.admin_token, timeout=20) as admin:
        admin.holdout(holdout)
        admin.put_experiment("shop", ALL_GREEN)
        admin.stop("shop", "green", traffic=rollout)
        requests = [{"experiment": "shop", "subject": number} for number in range(50)]
        expected = admin.assign_batch(requests)
    assert {answer.reason for answer in expected} == {"stopped", "excluded"}
    with Client(server.url, server.server_token, timeout=20, cache=True) as cached:
        assert cached.assign_batch(requests) == [cached.assign(**one) for one in requests] == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda admin, key: admin.stop(key), ("control", "stopped")),
        (lambda admin, key: admin.disable(key, "green"), ("control", "disabled")),
        (lambda admin, key: admin.restart(key), ("green", "assigned")),
        (lambda admin, key: admin.erase(key), ("green", "assigned")),
        (lambda admin, key: admin.delete(key), (None, "unknown_experiment")),
    ],
    ids=["stop", "disable", "restart", "erase", "delete"],
)
def test_a_change_reaches_it_within_a_second(cached, admin, green, change, expected):
    assert [cached.assign(green, green).reason for _ in range(2)] == ["assigned", "returning"]
    change(admin, green)
    deadline = time.monotonic() + 1
    while True:
        asked_at = time.monotonic()
        if said(cached.assign(green, green)) == expected:
            break
        assert asked_at < deadline
        time.sleep(0.02)


def test_an_outage_keeps_the_variant_and_hides_no_change_after_it(cached, relay, admin, green, monkeypatch):
    monkeypatch.setattr(cache, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(cache, "POLL_SECONDS", 600)  # as if the process had been frozen
    cached.assign(green, "ann")
    relay.mode = 502
    admin.disable(green, "green")
    time.sleep(0.1)
    assert said(cached.assign(green, "ann", default="x")) == ("green", "returning")
    assert said(cached.assign(green, "bob", default="x")) == ("x", "unavailable")
    relay.mode = "up"
    assert said(cached.assign(green, "ann")) == ("control", "disabled")


@pytest.mark.usefixtures("patient")
def test_it_holds_the_most_recent_and_a_page_asks_once_for_the_rest(relay, server, green):
    async def visit(*pages):
        async with AsyncClient(relay.url, server.server_token, timeout=20, cache=3) as client:
            for page in pages:
                await client.assign_batch({"experiment": green, "subject": name} for name in page)

    asyncio.run(visit("abc", "a", "d", "abcd"))
    assert relay.assigns == [["a", "b", "c"], ["d"], ["b"]]


def test_it_needs_a_token(server):
    with pytest.raises(Invalid, match="server token"):
        Client(server.url, cache=True)
