"""The dashboard's snippets, pasted into a page or a program."""

# ruff: noqa: F401

import sys

import pytest

import allocator_client  # here, while it can still import the server's definitions from the checkout
from tests.support.browser import browser, new_page, page
from tests.support.green import trial
from tests.support.server import Server
from tests.support.site import site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

# All the text that each painted frame showed.
FILM = """
    film = [];
    (function shoot() {
        if (document.querySelector("#goal")) film.push(document.body.innerText.replace(/\\s+/g, " ").trim());
        requestAnimationFrame(shoot);
    })();
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With a journal, which a metric's filter needs."""
    own = Server(tmp_path_factory.mktemp("snippet"))
    yield own
    own.stop()


@pytest.fixture
def snippet(new_page, site, trial):
    def copy(timeout=15_000, language="Browser"):
        server, dashboard = site.server, new_page()
        proof = {"token": server.admin_token}
        dashboard.request.post(f"{server.url}/session", data=proof, headers={"x-allocator-dashboard": "1"})
        dashboard.goto(f"{server.url}/#/experiments/{trial.key}")
        dashboard.get_by_text(language, exact=True).click()
        dashboard.wait_for_selector(".snippet pre:has-text('import os')" if language == "Python" else "pre")
        text = dashboard.inner_text(".snippet pre").replace(server.url, site.allocator)
        dashboard.close()
        if language == "Python":
            return text
        return "<!doctype html>" + text.replace("<script async", f"<script data-timeout={timeout} async")

    return copy


def test_it_paints_only_the_variant_and_keeps_clicks_made_before_the_answer(page, site, trial, snippet):
    third = """a "third" <b>"""
    variants = [
        {"key": "control", "weight": 0},
        {"key": "green", "weight": 0},
        {"key": third, "payload": "x"},
    ]
    site.server.admin.delete(trial.path)
    trial.put(variants=variants)
    site.script_fault = "stalled"
    page.add_init_script(FILM)
    page.goto(site.publish(snippet()), wait_until="domcontentloaded")
    page.click("#goal")
    page.evaluate("event => void allocator.track(event)", trial.event)
    page.wait_for_function("film.length > 2")
    site.release.set()
    page.wait_for_function("film.at(-1) != 'Go'")
    assert set(page.evaluate("film")) == {"Go", f"What {third} shows Go"}
    wait_for(lambda: trial.counts() == {third: (1, 2)})


def test_a_server_that_hangs_delays_no_page_and_a_late_script_changes_nothing(page, site, trial, snippet):
    site.script_fault = "stalled"
    page.goto(site.publish(snippet(timeout=100)), wait_until="domcontentloaded")
    page.wait_for_selector("text=What control shows")
    page.click("#goal")
    answer = page.evaluate("key => allocator.assign(key, {default: 'control'})", trial.key)
    assert (answer["variant"], answer["reason"]) == ("control", "unavailable")
    site.release.set()
    wait_for(site.events)
    assert page.is_visible("text=What control shows")
    assert ([path for path, _ in site.posts], trial.counts()) == (["/v1/events"], {})
    next_route = "history.pushState(null, '', `/${history.length}-${Date.now()}`)"
    wait_for(lambda: page.evaluate(next_route) or trial.counts() == {"green": (1, 0)}, interval=0.3)


def test_consent_that_is_given_before_the_script_arrives_holds(page, site, trial, snippet):
    site.script_fault = "stalled"
    text = snippet().replace(" async", " data-consent=required async")
    page.goto(site.publish(text), wait_until="domcontentloaded")
    page.evaluate("void allocator.consent(true)")
    site.release.set()
    trial.reaches(1, 0)


def test_it_has_a_place_for_each_attribute_and_says_when_one_is_empty(page, site, trial, snippet):
    site.server.admin.delete(trial.path)
    trial.put(
        targeting={"not": {"not": {"attribute": "the user's plan", "equals": "pro"}}}, segments=["device"]
    )
    text = snippet()
    with page.expect_console_message(
        lambda message: """{"the user's plan":null,"device":null}""" in message.text
    ):
        page.goto(site.publish(text))
    page.goto(site.publish(text.replace(":null,", ':"pro",', 1)))
    trial.reaches(1, 0)


def test_its_event_carries_what_the_metric_needs(page, site, trial, snippet):
    metric = {"type": "mean", "scope": "experiment"}
    metric |= {"key": "paid", "event": "it's paid", "where": {"attribute": "kind", "equals": "shoes"}}
    site.server.admin.delete(trial.path)
    trial.put(metrics=[metric])
    page.goto(site.publish(snippet()))
    page.click("#goal")
    expected = {"event": "it's paid", "value": 49.9, "experiment": trial.key, "properties": {"kind": None}}
    assert wait_for(site.events)[0].items() >= expected.items()


def test_the_python_snippet_needs_only_the_client(site, trial, snippet, monkeypatch):
    code, names = snippet(language="Python"), {}
    monkeypatch.setenv("ALLOCATOR_SERVER_TOKEN", site.server.server_token)
    with monkeypatch.context() as without_the_server:
        without_the_server.setitem(sys.modules, "allocator", None)
        exec(code.replace('TOKEN"])', 'TOKEN"], timeout=15)'), names)
    names["client"].close()
    trial.reaches(1, 1)
