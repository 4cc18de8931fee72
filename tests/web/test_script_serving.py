"""The script as a file, and its route."""

import subprocess

import pytest

from tests.support.green import Green
from tests.support.node import npm_install

USAGE = """
const answer = await allocator.assign<{ label: string }>("checkout", { default: "a", attributes: { n: 3 } });
const label: string | undefined = answer.payload?.label;
(await allocator.preview("checkout", { timeout: 50 })).seen();
window.allocator.track("purchase", { value: 9.5, id: 17, experiment: "checkout" });
allocator.consent(false);
allocator.identify(allocator.subject());
// @ts-expect-error
allocator.track("purchase", { value: "9.5" });
// @ts-expect-error
answer.seen();
// @ts-expect-error
answer.reason === "asigned";
export { label };
"""


def test_the_script_is_small_and_cached(server):
    zipped = server.anyone.get("/allocator.js", headers={"accept-encoding": "gzip, br"})
    assert zipped.headers["content-encoding"] == "gzip"
    assert zipped.num_bytes_downloaded < 6000
    assert zipped.headers["content-type"] == "text/javascript; charset=utf-8"
    assert "max-age=3600" in zipped.headers["cache-control"]
    assert "no-store" not in zipped.headers["cache-control"]

    plain = server.anyone.get("/allocator.js", headers={"accept-encoding": "identity"})
    assert (plain.text, plain.headers.get("content-encoding")) == (zipped.text, None)
    assert plain.headers["etag"] != zipped.headers["etag"]
    assert "accept-encoding" in plain.headers["vary"]

    again = server.anyone.get("/allocator.js", headers={"if-none-match": f'"x", W/{zipped.headers["etag"]}'})
    assert (again.status_code, again.content) == (304, b"")


def test_a_refused_assignment_costs_a_beacon_nothing_else(server, key):
    public = Green(server, key).put()
    private = Green(server, f"{key}-price", key).put(server_only=True)
    assignments = [{"experiment": name, "subject": "u"} for name in (private.key, "missing", public.key)]
    event = {"subject": "u", "event": key, "id": 1}
    for _ in range(2):
        answer = server.anyone.post("/v1/beacon", json={"assignments": assignments, "event": event})
        assert answer.json() == {"accepted": 1}
    assert (public.counts(), private.counts()) == ({"green": (1, 1)}, {})

    backdated = {"assignments": [], "event": event | {"timestamp": "2020-01-01T00:00:00Z"}}
    assert server.anyone.post("/v1/beacon", json=backdated).status_code == 403


def test_a_beacon_takes_several_events(server, key):
    trial = Green(server, key).put()
    events = [{"subject": "u", "event": key, "id": number} for number in (1, 2)]
    beacon = {"assignments": [{"experiment": key, "subject": "u"}], "event": events}
    assert server.anyone.post("/v1/beacon", json=beacon).json() == {"accepted": 2}
    assert trial.counts() == {"green": (1, 2)}


def test_only_the_scripts_own_cookie_is_renewed(server):
    def renew(cookie, **scope):
        return server.client().post("/v1/cookie", json=scope, headers={"cookie": cookie})

    renewed = renew("a=b; allocator_id=1-2-3-4", domain="shop.example", secure=True).headers["set-cookie"]
    parts = "allocator_id=1-2-3-4; Domain=shop.example; Max-Age=30000000; Path=/; SameSite=lax; Secure"
    assert set(renewed.split("; ")) == set(parts.split("; "))
    for answer in (renew("a=b"), renew("allocator_id=user-1"), renew("allocator_id=1", domain="a; HttpOnly")):
        assert (answer.status_code, answer.headers.get("set-cookie")) == (400, None)


def test_only_the_demo_has_a_shop(server):
    assert server.anyone.get("/shop/").status_code == 404


@pytest.mark.extra
def test_the_declarations_accept_right_calls_and_refuse_wrong_ones(server, tmp_path):
    (tmp_path / "allocator.d.ts").write_text(server.anyone.get("/allocator.d.ts").text)
    (tmp_path / "usage.ts").write_text(USAGE)
    tsc = npm_install("typescript@7.1.2") / ".bin/tsc"
    options = ["--noEmit", "--strict", "--target", "es2022", "--module", "es2022"]
    subprocess.run([tsc, *options, "allocator.d.ts", "usage.ts"], cwd=tmp_path, check=True)
