"""What allocator.js shows and counts when the network is slow or down, or the page goes away."""

# ruff: noqa: F401

import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from allocator.model.subject_ids import _STAND_INS
from tests.support.browser import launch, new_page, page
from tests.support.green import Green, trial
from tests.support.site import Site, asks, site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

ASSIGN = "key => allocator.assign(key, {default: 'control'})"
HURRY = "key => allocator.assign(key, {default: 'control', timeout: 50})"
TRACK = "event => allocator.track(event)"
SETTLED = "!Object.values(localStorage).some(item => JSON.parse(item).body)"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, launch(playwright, ["--disable-back-forward-cache"]) as launched:
        yield launched


def always(fault):
    return lambda path, body: fault


def recordings(fault):
    return lambda path, body: fault if path == "/v1/assign" and "record" not in body else None


def test_an_answer_that_comes_too_late_is_neither_shown_nor_counted(page, site, trial):
    site.fault = always("stalled")
    page.goto(site.page(f"<h1 data-allocator={trial.key}>Old</h1>", tag="data-timeout=50"))
    wait_for(lambda: site.posts)  # or the two questions might share a request
    answer = page.evaluate(HURRY, trial.key)
    assert (answer["variant"], answer["payload"], answer["reason"]) == ("control", None, "unavailable")
    page.wait_for_selector("text=Old")
    site.release.set()
    page.wait_for_function("performance.getEntriesByType('resource').filter(r => /assign/.test(r.name))[1]")
    page.evaluate("key => allocator.preview(key, {timeout: 15000})", trial.key)
    assert (page.inner_text("h1"), trial.counts()) == ("Old", {})


@pytest.mark.parametrize("fault", ["stalled", "down", "busy"])
def test_a_returning_visitor_keeps_the_last_variant(page, site, trial, fault):
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    site.fault = always(fault)
    page.reload()
    answer = page.evaluate(HURRY, trial.key)
    assert (answer["variant"], answer["payload"], answer["reason"]) == ("green", "Green", "cached")
    page.evaluate("allocator.identify('someone-else')")
    assert page.evaluate(HURRY, trial.key)["reason"] == "unavailable"


def test_a_rollback_reaches_a_visitor_whose_answers_are_always_late(page, site, trial):
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    trial.reaches(1, 0)
    trial.do("stop")
    site.fault = always("stalled")
    assert page.evaluate(HURRY, trial.key)["variant"] == "green"
    site.release.set()
    page.wait_for_function("Object.values(localStorage).some(item => item.includes('stopped'))")
    site.fault = always("down")
    answer = page.evaluate(ASSIGN, trial.key)
    assert (answer["variant"], answer["reason"]) == ("control", "cached")


def test_a_deleted_experiment_gives_the_default_from_then_on(page, site, trial):
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    site.server.admin.delete(trial.path)
    answer = page.evaluate(ASSIGN, trial.key)
    assert (answer["variant"], answer["reason"]) == ("control", "unknown_experiment")
    site.fault = always("down")
    assert page.evaluate(ASSIGN, trial.key)["variant"] == "control"


def test_a_click_that_leaves_the_site_counts_though_its_assignment_is_still_on_the_way(page, site, trial):
    site.fault = lambda path, body: "stalled" if path == "/v1/beacon" else recordings("down")(path, body)
    link = f"<a href={site.elsewhere} data-allocator={trial.key} data-allocator-click={trial.event}>Old</a>"
    page.goto(site.page(link))
    page.click("text=Green")
    page.wait_for_url(site.elsewhere)
    assert trial.counts() == {}
    site.release.set()
    trial.reaches(1, 1)
    assert "OPTIONS" not in site.methods


def test_an_event_waits_for_an_assignment_that_was_not_awaited(page, site, trial):
    site.fault = lambda path, body: "stalled" if "record" in body else None
    page.goto(site.page())
    page.evaluate("key => { allocator.assign(key); allocator.track(key) }", trial.key)
    wait_for(lambda: site.posts)
    site.release.set()
    trial.reaches(1, 1)


def test_an_event_stops_waiting_when_the_page_leaves(page, site, trial):
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    site.fault = lambda path, body: "stalled" if "record" in body else None
    page.evaluate("key => { allocator.assign('slow'); allocator.track(key) }", trial.key)
    page.goto(site.elsewhere)
    trial.reaches(1, 1)


def test_an_event_is_retried_with_its_id_and_counts_once(page, site, trial):
    page.clock.install()
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    page.wait_for_function(SETTLED)
    faults = iter(["lost", "busy", "down"])
    site.fault = lambda path, body: next(faults, None)
    page.evaluate(TRACK, trial.event)
    wait_for(lambda: page.clock.run_for(500) or page.evaluate(SETTLED))
    assert len(site.events()) >= 4
    assert len({event["id"] for event in site.events()}) == 1
    assert trial.counts() == {"green": (1, 1)}


def test_an_event_whose_id_is_a_stand_in_gets_one_of_its_own(page, site, trial):
    missing, real = [*_STAND_INS, " <NULL> ", None], [0, "0", "nullable", "guest-7", "заказ"]
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    track = "([event, ids]) => ids.forEach(id => allocator.track(event, {id}))"
    page.evaluate(track, [trial.event, missing + real])
    wait_for(lambda: page.evaluate(SETTLED))
    sent = {event["id"] for event in site.events()}
    assert len(sent) == len(missing + real)
    assert sent & {*missing, *real} == set(real)


def test_the_next_page_delivers_what_an_outage_left_in_the_variant_shown(page, site, trial):
    site.fault = lambda path, body: None if "record" in body else "down"
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    page.evaluate(TRACK, trial.event)
    trial.put(weights=(1, 0))
    page.reload()
    assert page.evaluate(ASSIGN, trial.key)["variant"] == "green"
    page.goto(site.elsewhere)
    assert trial.counts() == {}
    site.fault = always(None)
    page.goto(site.page())
    trial.reaches(1, 1)


def test_a_bad_event_is_reported_and_costs_no_other(page, site, trial):
    page.goto(site.page())
    with page.expect_console_message(lambda message: "value" in message.text):
        page.evaluate(
            """key => {
                allocator.assign(key);
                allocator.track(key, {value: "many"});
                allocator.track(key, {id: "order-1"});
                allocator.track(key, {id: "order-1"});
            }""",
            trial.key,
        )
    page.wait_for_function(SETTLED)
    assert trial.counts() == {"green": (1, 1)}


def test_the_outbox_is_bounded_in_size_and_age(page, site):
    page.goto(site.page())
    page.context.set_offline(True)
    with page.expect_console_message(lambda message: "too many" in message.text):
        page.evaluate("for (let i = 0; i < 255; i++) allocator.track('x')")
    assert page.evaluate("localStorage.length") == 250
    page.goto("about:blank")
    page.context.set_offline(False)
    page.add_init_script("{ const now = Date.now(); Date.now = () => now + 25 * 3600e3 }")
    site.fault = always("busy")
    page.goto(site.page())
    assert page.evaluate("localStorage.length") == 0


def test_a_prerendered_page_records_nothing_until_it_is_opened(page, site, trial):
    # Chromium does not prerender under a debugger, so the page is only told that it does.
    page.add_init_script("Object.defineProperty(document, 'prerendering', {value: true, writable: true})")
    page.goto(site.page())
    page.evaluate(ASSIGN, trial.key)
    page.evaluate(TRACK, trial.event)
    assert page.evaluate(SETTLED)
    assert len(site.posts) == 1
    page.evaluate("document.prerendering = false; document.dispatchEvent(new Event('prerenderingchange'))")
    trial.reaches(1, 1)


def test_a_page_comes_back_from_the_back_forward_cache_and_carries_on(page, site, trial):
    headline = (
        f"<a href={site.elsewhere} data-allocator={trial.key} data-allocator-click={trial.event}>Old</a>"
    )
    page.goto(site.page(headline + "<script>onpageshow = (show) => (restored = show.persisted)</script>"))
    site.fault = lambda path, body: None if "record" in body else "down"
    page.click("text=Green")
    page.wait_for_url(site.elsewhere)
    site.fault = always(None)
    page.evaluate("setTimeout(() => history.back())")
    trial.reaches(1, 1)

    # Playwright loses track of a restored page, so Chromium is asked directly.
    session = page.context.new_cdp_session(page)

    def evaluate(code):
        return session.send("Runtime.evaluate", {"expression": code})["result"].get("value")

    wait_for(lambda: evaluate("window.restored"))
    assert evaluate("document.querySelector('a').innerText") == "Green"
    evaluate("document.querySelector('a').click()")
    trial.reaches(1, 2)


def test_a_click_on_the_default_is_not_credited_to_a_later_variant(page, site, trial):
    click = f"data-allocator-click={trial.event}"
    url = site.page(f"<h1 data-allocator={trial.key} {click}>Old</h1><p {click}>Anywhere</p>")
    site.fault = always("down")
    page.goto(url)
    page.click("text=Old")
    page.click("text=Anywhere")
    # The next page gets a variant. What it sends is stored, but the answers are lost, so it is sent again.
    site.fault = lambda path, body: None if asks(body) else "lost"
    page.goto(url)
    page.click("text=Green")
    site.fault = always(None)
    page.wait_for_function(SETTLED)
    assert trial.counts() == {"green": (1, 1)}


def test_a_purchase_that_overtakes_a_retried_recording_counts(page, start_server, key):
    server = start_server()  # with a journal, from which the purchase is recounted
    trial = Green(server, key).put()
    with ExitStack() as stack:
        site = Site(server, stack)
        site.fault = always("down")
        page.goto(site.page())
        page.evaluate(TRACK, trial.event)  # before any variant, so it must not count
        site.fault = lambda path, body: None if asks(body) else "down"
        page.evaluate(ASSIGN, trial.key)
        page.wait_for_timeout(1000)
        purchase = {"subject": page.evaluate("allocator.subject()"), "event": trial.event}
        assert server.backend.post("/v1/events", json=purchase).json()["unmatched"] == 1
        site.fault = always(None)
        wait_for(lambda: trial.counts() == {"green": (1, 1)}, 120, 0.2)


def test_an_event_that_comes_as_a_request_fails_does_not_shorten_the_pause(page, site, trial):
    page.goto(site.page(""))
    page.evaluate(ASSIGN, trial.key)
    page.wait_for_function(SETTLED)
    fail_and_track = """event => {
        window.sent = [];
        window.fetch = async () => {
            sent.push(performance.now());
            allocator.track(event);
            throw new TypeError("offline");
        };
        allocator.track(event);
    }"""
    page.evaluate(fail_and_track, trial.event)
    page.wait_for_function("sent.length > 1")
    assert page.evaluate("sent[1] - sent[0]") > 450


def test_forty_clicks_in_an_outage_make_few_requests_and_all_count(page, site, trial):
    page.goto(site.page(f"<h1 data-allocator={trial.key} data-allocator-click={trial.event}>Old</h1>"))
    trial.reaches(1, 0)
    page.wait_for_function(SETTLED)
    site.fault, before, began = always("busy"), len(site.posts), time.monotonic()
    page.evaluate("""async () => {
        for (let i = 0; i < 40; i++) {
            document.querySelector("h1").click();
            await new Promise(done => setTimeout(done, 25));
        }
    }""")
    assert len(site.posts) - before <= 2 + (time.monotonic() - began)
    site.fault = always(None)
    page.reload()
    trial.reaches(1, 40)
