import pytest

from loadtest.visitors import simulate

pytestmark = [pytest.mark.extra, pytest.mark.timeout(600)]


def test_the_server_counts_what_the_pages_showed_and_did(start_server, key):
    truth, counted = simulate(start_server(), key, people=6, steps=16, seed=1)
    assert counted == truth.counts()
    assert all(map(sum, zip(*counted.values(), strict=True)))
    assert {"default shown", "variant shown", "route", "consent", "login", "logout"} <= set(truth.happened)
