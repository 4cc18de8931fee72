import asyncio

import pytest

from allocator import AsyncClient, Client
from allocator.model.errors import Invalid, Unavailable


def test_https_with_a_private_authority(server, relay, authority, shop, totals, monkeypatch, tmp_path):
    async def main():
        async with AsyncClient(relay.url, server.server_token, timeout=20) as client:
            return await client.assign(shop, "ann")

    monkeypatch.setenv("SSL_CERT_FILE", authority)
    with Client(relay.url, server.admin_token, timeout=20) as client:
        assert client.assign(shop, "ann").reason == "assigned"
        client.track("ann", shop, 3)
        assert client.export(shop, tmp_path / "rows.csv").exists()
    assert (asyncio.run(main()).reason, totals()) == ("returning", [1, 3])


@pytest.mark.usefixtures("authority")
def test_an_unknown_certificate_is_sent_no_token(relay, shop, tmp_path):
    async def main():
        async with AsyncClient(relay.url, "secret") as client:
            await client.status(shop)

    with Client(relay.url, "secret") as client:
        for call in (
            client.tokens,
            lambda: client.export(shop, tmp_path / "a.csv"),
            lambda: asyncio.run(main()),
        ):
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                call()
    assert relay.arrivals == []


def test_a_redirect_is_not_followed(relay):
    relay.mode, relay.refusal_headers = 307, {"Location": f"{relay.url}/elsewhere"}
    with Client(relay.url, "secret") as client, pytest.raises(Unavailable, match="307"):
        client.tokens()
    assert len(relay.arrivals) == 1


@pytest.mark.parametrize(
    "url", ["secret", "http://ann:secret@x", "http://ann:secret", "http://x?token=secret"]
)
def test_a_secret_in_place_of_the_url_is_refused_and_not_repeated(url):
    with pytest.raises(Invalid, match="URL") as refusal:
        Client(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(("header", "least"), [("1", 1), ("Fri, 01 Jan 2100 00:00:00 GMT", 0)])
def test_events_wait_as_long_as_retry_after_asks(relay, backend, shop, totals, wait_for, header, least):
    backend.assign(shop, "ann")
    relay.mode, relay.refusal_headers = 429, {"Retry-After": header}
    with Client(relay.url) as client:
        client.track("ann", shop)
        wait_for(lambda: relay.arrivals)
        relay.mode = "up"
        wait_for(lambda: len(relay.arrivals) == 2)
    assert relay.arrivals[1] - relay.arrivals[0] >= least
    assert totals()[0] == 1
