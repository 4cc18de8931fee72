from collections import Counter
from ipaddress import ip_network

import pytest
from litestar.exceptions import TooManyRequestsException

from allocator.runtime.settings import Settings
from allocator.web import rate_limit
from allocator.web.addresses import Addresses
from tests.support.stocked import command
from tests.support.trial import Trial, ok, refused

PROXY, STRANGER = "10.0.0.1", "198.51.100.7"


@pytest.fixture
def limit(monkeypatch):
    """Admits 2 requests a minute. It gives the seconds to wait, or 0, and its clock is `limit.now`."""
    settings = Settings(redis_url="", trusted_proxies=(ip_network("10.0.0.0/8"), ip_network("fd00::/8")))
    limiter = rate_limit.RateLimit(2, settings)

    def wait(peer, forwarded_for=""):
        try:
            limiter.charge(
                Addresses(settings.trusted_proxies).of((peer, 4711), forwarded_for.encode("latin-1"))
            )
        except TooManyRequestsException as error:
            return int(error.headers["retry-after"])
        return 0

    wait.now = 1000
    monkeypatch.setattr(rate_limit, "monotonic", lambda: wait.now)
    return wait


def test_an_allowance_refills_evenly_and_a_refusal_costs_nothing(limit):
    assert [limit(STRANGER) for _ in range(4)] == [0, 0, 30, 30]
    limit.now += 29.5
    assert limit(STRANGER) == 1
    limit.now += 0.5
    assert [limit(STRANGER) for _ in range(2)] == [0, 30]
    limit.now += 86400
    assert [limit(STRANGER) for _ in range(3)] == [0, 0, 30]


@pytest.mark.parametrize(
    ("request_", "charged"),
    [
        ((STRANGER, "192.0.2.1"), STRANGER),
        ((f"::ffff:{STRANGER}",), STRANGER),
        (("2001:db8:0:1::1",), "2001:db8:0:1:ffff::2"),
        ((PROXY,), PROXY),
        ((PROXY, STRANGER), STRANGER),
        ((PROXY, f"192.0.2.1, {STRANGER}"), STRANGER),
        ((PROXY, f"10.9.9.9,{STRANGER} , fd00::1, 10.0.0.2"), STRANGER),
        ((PROXY, f"{'x,' * 5000}{STRANGER}:4711"), STRANGER),
        ((f"::ffff:{PROXY}", "[2001:db8::1]:4711"), "2001:db8::2"),
        ((PROXY, f"{STRANGER}, unknown\xff"), PROXY),
    ],
)
def test_whose_allowance_a_request_uses(limit, request_, charged):
    assert [limit(*request_), limit(charged), limit(charged)] == [0, 0, 30]


def test_neighbours_have_allowances_of_their_own(limit):
    addresses = [f"192.0.2.{n}" for n in range(20)] + [f"2001:db8:0:{n}::1" for n in range(20)]
    # Two of them share a place in the table about once in a thousand runs.
    assert sum(bool(limit(address) + limit(address)) for address in addresses) <= 1


def test_one_limit_covers_every_worker_and_every_route_that_works(start_server):
    server = start_server("--workers", 2, "--rate-limit", 3, "--trusted-proxy", "127.0.0.0/8,::1")
    trial = Trial(server)
    request = {"experiment": trial.key, "subject": "ann"}

    def post(path, *hops, token=None, **content):
        headers = [("x-forwarded-for", hop) for hop in hops]
        return server.client(token).post(server.url + path, headers=headers, **content or {"json": request})

    assert Counter(post("/v1/assign", STRANGER).status_code for _ in range(12)) == {200: 3, 429: 9}
    for path in ("/v1/assign", "/v1/assign/batch", "/v1/events", "/v1/beacon", "//v1/beacon/", "/session"):
        refused(post(path, STRANGER), 429, "3 requests a minute")
    refused(post("/v1/assign", STRANGER, content=iter([b"{}"])), 429)
    refused(post("/v1/assign", "192.0.2.1", STRANGER, "127.0.0.2"), 429)
    for path in ("/v1/events", "/ofrep/v1/evaluate/flags", f"/ofrep/v1/evaluate/flags/{trial.key}"):
        answer = post(path, STRANGER)
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (429, "*")
        assert "retry-after" in answer.headers["access-control-expose-headers"]
        assert 1 <= int(answer.headers["retry-after"]) <= 20

    ok(post("/v1/assign", STRANGER, token=server.server_token))
    ok(post("/v1/assign", STRANGER, "192.0.2.1"))
    for path in ("/readyz", "/allocator.js"):
        assert server.anyone.get(path, headers={"x-forwarded-for": STRANGER}).status_code == 200


def test_a_proxy_is_an_address_or_a_network():
    assert "10.0.0.0/8" in command("serve", "--trusted-proxy", "nginx").stderr
