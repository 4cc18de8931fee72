"""allocator.js in Chromium, from a second origin and under a sub-path: identity and preview links."""

# ruff: noqa: F401

import pytest

from tests.support.browser import browser, new_page, page
from tests.support.green import Green, trial
from tests.support.site import site

pytestmark = pytest.mark.extra

ASSIGN = "key => allocator.assign(key, {default: 'control'})"
TRACK = "event => allocator.track(event)"
STORED = "[document.cookie, localStorage.length, sessionStorage.length]"


def test_a_visitor_is_counted_once_under_a_cookie_that_the_backend_reads(page, site, trial):
    page.goto(site.page())
    answer = page.evaluate(ASSIGN, trial.key)
    assert answer == {"experiment": trial.key, "variant": "green", "payload": "Green", "reason": "assigned"}
    page.evaluate(TRACK, trial.event)
    trial.reaches(1, 1)

    page.reload()
    assert page.evaluate(ASSIGN, trial.key) == answer
    name, subject = site.cookies[-1].split("=")
    assert (name, subject) == ("allocator_id", page.evaluate("allocator.subject()"))
    site.server.backend.post("/v1/events", json={"subject": subject, "event": trial.event})
    assert trial.counts() == {"green": (1, 2)}
    [cookie] = page.context.cookies()
    assert (cookie["domain"], cookie["path"], cookie["sameSite"]) == ("localhost", "/", "Lax")
    assert cookie["expires"] > 0
    assert "OPTIONS" not in site.methods


def test_the_sites_own_id_needs_no_cookie(page, site, trial):
    page.goto(site.page(tag='data-subject="user 9;é" data-timeout=15000'))
    page.evaluate(ASSIGN, trial.key)
    page.evaluate("allocator.identify(17)")
    page.evaluate(ASSIGN, trial.key)
    trial.reaches(2, 0)
    for subject in ("user 9;é", "17"):
        answer = site.server.backend.post("/v1/assign", json={"experiment": trial.key, "subject": subject})
        assert answer.json()["reason"] == "returning"
    assert page.context.cookies() == []


def test_a_cookie_domain_joins_subdomains(page, site):
    url = site.page(tag="data-cookie-domain=shop.localhost")
    subjects = set()
    for host in ("www.shop.localhost", "pay.shop.localhost"):
        page.goto(url.replace("localhost", host))
        subjects.add(page.evaluate("allocator.subject()"))
    assert len(subjects) == 1
    assert None not in subjects
    page.evaluate("allocator.consent(false)")
    assert page.context.cookies() == []


def test_a_copy_of_the_script_is_told_its_server_and_runs_once(page, site, trial):
    script = site.server.anyone.get("/allocator.js").text
    copy = site.publish(script, headers={"content-type": "text/javascript"})
    tag = f'<script src="{copy}" data-server="{site.allocator}" data-timeout=15000></script>'
    page.goto(site.publish(f"{tag}{tag}<b data-allocator={trial.key} data-allocator-click={trial.event}>Old"))
    page.click("text=Green")
    trial.reaches(1, 1)
    assert len({event["id"] for event in site.events()}) == 1


@pytest.mark.parametrize("own_id", ["", "data-subject=user-1"])
def test_nothing_is_stored_or_sent_without_consent(page, site, trial, own_id):
    page.goto(site.page(tag=f"data-consent=required data-timeout=15000 {own_id}"))
    page.evaluate(TRACK, trial.event)
    answer = page.evaluate(ASSIGN, trial.key)
    assert (answer["variant"], answer["reason"]) == ("control", "anonymous")
    assert (page.evaluate(STORED), site.posts) == (["", 0, 0], [])

    page.evaluate("allocator.consent()")
    assert page.evaluate(ASSIGN, trial.key)["variant"] == "green"
    trial.reaches(1, 0)
    page.reload()
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "assigned"

    page.evaluate("allocator.consent(false)")
    page.evaluate(TRACK, trial.event)
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "anonymous"
    assert (page.evaluate(STORED), site.events()) == (["", 0, 0], [])


def test_a_visitor_who_cannot_keep_an_id_is_not_counted_on_every_page(page, site, trial):
    # A sandbox makes cookies and storage throw, as a browser's "block all cookies" does.
    sandbox = {"content-security-policy": "sandbox allow-scripts"}
    page.goto(site.page(f"<h1 data-allocator={trial.key}>Old</h1>", headers=sandbox))
    page.wait_for_selector("text=Old")
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "anonymous"
    assert site.posts == []

    page.evaluate("allocator.identify('user-1')")
    page.evaluate(ASSIGN, trial.key)
    page.evaluate(TRACK, trial.event)
    trial.reaches(1, 1)


def test_full_or_damaged_storage_loses_nothing(page, site, trial):
    page.add_init_script("""
        localStorage["allocator:torn"] = "{";
        localStorage["allocator:null"] = "null";
        for (let size = 1 << 22, n = 0; size; n++) {
            try { localStorage[n] = "x".repeat(size) } catch { size >>= 1 }
        }""")
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    page.evaluate(TRACK, trial.event)
    trial.reaches(1, 1)


def test_attributes_come_from_the_tag_and_the_call(page, site, trial):
    trial.put(targeting={"all": [{"attribute": "plan", "equals": "pro"}, {"attribute": "age", "gte": 18}]})
    page.goto(site.page(tag="""data-attributes='{"plan": "pro", "age": 9}' data-timeout=15000"""))
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "excluded"
    page.evaluate("key => allocator.assign(key, {attributes: {age: 30}})", trial.key)
    trial.reaches(1, 0)


def test_a_crawler_gets_the_control_and_is_not_counted(new_page, site, trial):
    page = new_page(user_agent="Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)")
    page.goto(site.page())
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "bot"
    assert [body.get("record") for _, body in site.posts] == [False]


def test_a_preview_records_once_seen_and_in_the_variant_that_was_shown(page, site, trial):
    page.goto(site.page())
    assert page.evaluate("async key => (early = await allocator.preview(key)).variant", trial.key) == "green"
    assert trial.counts() == {}
    trial.put(weights=(1, 0))
    page.evaluate("early.seen(), early.seen()")
    trial.reaches(1, 0)
    assert len(site.posts) == 2


def test_a_preview_link_holds_for_the_tab_and_records_nothing(page, site, trial):
    other = Green(site.server, f"{trial.key}-other").put()
    trial.put(weights=(1, 0)).do("pause")
    preview_key = site.server.admin.get(f"{trial.path}/preview").json()["preview_key"]
    url = site.page(f"<h1 data-allocator={trial.key} data-allocator-click={trial.event}>Old</h1>")
    for address in (f"{url}?allocator={trial.key}%3Agreen&allocator_key={preview_key}", url):
        page.goto(address)
        page.click("text=Green")
        assert page.evaluate(ASSIGN, trial.key)["reason"] == "forced"
        page.evaluate(ASSIGN, other.key)
    assert all(body.get("record") is False for _, body in site.posts)

    page.goto(f"{url}?allocator={trial.key}:green&allocator_key=wrong")
    page.wait_for_selector("text=Old")
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "refused"

    page.goto(f"{url}?allocator=")
    page.goto(url)
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "paused"
    page.evaluate(ASSIGN, other.key)
    other.reaches(1, 0)
