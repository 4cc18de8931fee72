"""Consent, logins, accounts and the cookie's life, in Chromium."""

# ruff: noqa: F401

import pytest

from tests.support.browser import browser, new_page, page
from tests.support.green import Green, trial
from tests.support.site import SUB_PATH, asks, site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

ASSIGN = "key => allocator.assign(key, {default: 'control'})"
SUBJECT = "allocator.subject()"
SETTLED = "!Object.values(localStorage).some(item => JSON.parse(item).body)"
CONSENT = "data-consent=required data-timeout=15000"


def headline(trial):
    return f"<h1 data-allocator={trial.key} data-allocator-click={trial.event}>Old</h1>"


def recorded(site):
    """The subjects of all recordings."""
    bodies = [body for path, body in site.posts if path == "/v1/assign" and not asks(body)]
    bodies += [one for path, body in site.posts if path == "/v1/beacon" for one in body["assignments"]]
    return {body["subject"] for body in bodies}


def test_an_id_from_before_the_banner_is_no_consent(page, site, trial):
    page.goto(site.page())
    before = page.evaluate(SUBJECT)
    page.goto(site.page(tag=CONSENT))
    assert (page.evaluate(ASSIGN, trial.key)["reason"], page.evaluate(SUBJECT)) == ("anonymous", None)
    assert site.posts == []
    page.evaluate("allocator.consent(true)")
    assert page.evaluate(SUBJECT) == before
    assert page.evaluate(f"allocator.consent(undefined), {SUBJECT}") is None


@pytest.mark.parametrize("domain", ["shop.localhost", "www.shop.localhost"])
def test_withdrawal_removes_a_cookie_of_any_domain(page, site, domain):
    cookie = {"set-cookie": f"allocator_id=from-the-backend; Domain={domain}; Path=/"}
    page.goto(site.page(headers=cookie).replace("localhost", "www.shop.localhost"))
    assert page.evaluate(SUBJECT) == "from-the-backend"
    page.evaluate("allocator.consent(false)")
    assert (page.evaluate(SUBJECT), page.context.cookies()) == (None, [])


def test_withdrawing_and_accepting_again_never_records_the_old_id(page, site, trial):
    page.goto(site.page(f"<div style='height: 300vh'></div>{headline(trial)}"))
    page.wait_for_selector("text=Green")
    page.evaluate("async key => void (early = await allocator.preview(key))", trial.key)
    old = page.evaluate(SUBJECT)
    page.evaluate("allocator.consent(false), allocator.consent(true), early.seen()")
    page.click("h1")
    page.evaluate(ASSIGN, trial.key)
    page.wait_for_function(SETTLED)
    assert recorded(site) == {page.evaluate(SUBJECT)} != {old}
    assert (trial.counts(), site.events()) == ({"green": (1, 0)}, [])


def test_a_preview_link_holds_on_a_site_that_asks_for_consent(page, site, trial):
    trial.put(weights=(1, 0))
    preview_key = site.server.admin.get(f"{trial.path}/preview").json()["preview_key"]
    url = site.page(headline(trial), tag=CONSENT)
    page.goto(f"{url}?allocator={trial.key}:green&allocator_key={preview_key}")
    page.wait_for_selector("text=Green")
    page.evaluate("allocator.consent(true)")
    page.goto(url)
    page.click("text=Green")
    assert page.evaluate(ASSIGN, trial.key)["reason"] == "forced"
    assert all(asks(body) for _, body in site.posts)


def test_identify_redraws(page, site, trial):
    trial.put(weights=(1, 0))
    site.server.backend.post("/v1/assign", json={"experiment": trial.key, "subject": "user-1"})
    trial.put(weights=(0, 1))
    page.goto(site.page(headline(trial)))
    wait_for(lambda: trial.counts() == {"control": (1, 0), "green": (1, 0)})
    page.evaluate("allocator.identify('user-1')")
    page.click("text=Old")
    wait_for(lambda: trial.counts() == {"control": (1, 1), "green": (1, 0)})


def test_by_the_login_recipe_a_purchase_goes_to_the_variant_that_its_browser_showed(new_page, site, trial):
    backend, user, url = site.server.backend, f"{trial.key}-user", site.page(headline(trial))

    def log_in(weights, text):
        """On a new browser, after a look at the page. Gives the cookie's id."""
        trial.put(weights=weights)
        wait_for(lambda: site.server.anyone.post("/v1/assign", json=stranger).json()["payload"] == text)
        page = new_page()
        page.goto(url)
        wait_for(lambda: page.evaluate(SUBJECT) in recorded(site) and page.evaluate(SETTLED))
        cookie = page.evaluate(SUBJECT)
        assert backend.post("/v1/links", json={"subject": user, "same_as": cookie}).status_code == 204
        page.reload()
        page.wait_for_selector(f"text={text or 'Old'}")
        return cookie

    stranger = {"experiment": trial.key, "subject": "stranger", "record": False}
    log_in((1, 0), None)
    second = log_in((0, 1), "Green")
    backend.post("/v1/events", json={"subject": user, "same_as": second, "event": trial.event})
    assert trial.counts() == {"control": (1, 0), "green": (1, 1)}


def test_after_a_logout_the_next_person_is_another_subject_and_nothing_is_lost(page, site, trial):
    site.fault = lambda path, body: None if asks(body) else "down"
    page.goto(site.page(headline(trial)))
    page.click("text=Green")
    first = page.evaluate(SUBJECT)
    page.evaluate("allocator.logout()")
    assert page.evaluate(SUBJECT) not in (first, None)
    site.fault = lambda path, body: None
    page.reload()
    trial.reaches(2, 1)


def test_an_account_is_randomised_beside_its_visitors(new_page, site, trial):
    visitors = Green(site.server, f"{trial.key}-visitors").put()
    team = headline(trial).replace("h1", "h2").replace("<h2", "<h2 data-allocator-subject=team-7")
    for _ in range(2):
        page = new_page()
        page.goto(site.page(headline(visitors) + team))
        page.click("h2")
    trial.reaches(1, 2)
    visitors.reaches(2, 0)
    # Somebody who has no account is not randomised as a visitor instead.
    assert (
        page.evaluate("key => allocator.assign(key, {subject: undefined})", trial.key)["reason"]
        == "anonymous"
    )


def test_on_the_sites_own_origin_the_server_sets_the_cookie_again_once(page, site):
    url = site.publish(f"<script src={SUB_PATH}/allocator.js></script>")
    with page.expect_response("**/v1/cookie") as renewal:
        page.goto(url)
    subject = page.evaluate(SUBJECT)
    assert renewal.value.header_value("set-cookie").startswith(f"allocator_id={subject};")
    page.wait_for_function("!localStorage.length")
    page.reload()
    assert (page.evaluate(SUBJECT), len(site.posts), len(page.context.cookies())) == (subject, 1, 1)


def test_a_renewal_on_its_way_does_not_undo_a_withdrawal(page, site):
    site.fault = lambda path, body: "stalled"
    page.goto(site.publish(f"<script src={SUB_PATH}/allocator.js></script>"))
    wait_for(lambda: site.posts)
    page.evaluate("allocator.consent(false)")
    with page.expect_response("**/v1/cookie"):
        site.release.set()
    page.wait_for_function("!document.cookie")


def test_a_refresh_gives_a_new_id_after_the_backend_has_deleted_the_cookie(page, site, trial):
    page.goto(site.page(f"<p data-allocator={trial.key}>Old</p>"))
    trial.reaches(1, 0)
    page.context.clear_cookies()
    page.evaluate("allocator.refresh()")
    trial.reaches(2, 0)
