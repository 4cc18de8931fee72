"""The packed package in a React app, and in the manual's Next.js app, in Chromium and Firefox."""

# ruff: noqa: F401

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest

from allocator.runtime.child_process import ChildProcess
from tests.support.browser import USER_AGENT, browser, new_page
from tests.support.firefox import launch_firefox
from tests.support.green import Green, trial
from tests.support.manual import Manual
from tests.support.node import PACKAGE, project_with_package
from tests.support.redis_servers import free_port
from tests.support.site import asks, site
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.extra, pytest.mark.timeout(600)]

PINNED = ("next@16.5.3", "react@19.3.1", "react-dom@19.3.1", "@openfeature/web-sdk@1.10.0")
PAINTED = (
    "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done, 20))))"
)
SETTLED = "!Object.values(localStorage).some(item => JSON.parse(item).body)"

# A page that redirects as soon as it has been rendered on the server, with the variant in it.
REDIRECTS = """
import { redirect } from "next/navigation";
import Page from "../page";

async function Guard() { redirect("/plain") }
export default function Guarded() { return <><Page /><Guard /></> }
"""
PLAIN = """
import Link from "next/link";
export default function Plain() { return <Link id="shop" href="/" prefetch>Shop</Link> }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = project_with_package(tmp_path_factory.mktemp("react"), *PINNED)
    yield folder
    shutil.rmtree(folder)  # Next.js is large


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with launch_firefox(tmp_path_factory.mktemp("firefox")) as launched:
        yield launched


@pytest.fixture(params=["chromium", "firefox"])
def page(request):
    if request.param == "chromium":
        yield request.getfixturevalue("new_page")()
    else:
        with request.getfixturevalue("firefox").new_page() as opened:
            yield opened


def shows(page, *words):
    wait_for(lambda: page.evaluate("document.body.innerText").split() == list(words))


def settle(page):
    page.evaluate(PAINTED)
    wait_for(lambda: page.evaluate(SETTLED))


@pytest.fixture(scope="module")
def bundle(project):
    source = shutil.copy(Path(__file__).with_name("react_app.jsx"), project)
    esbuild = [PACKAGE / "node_modules/.bin/esbuild", source, "--bundle", "--jsx=automatic"]
    return subprocess.run(esbuild, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def open_app(page, site, trial, bundle):
    def open_at(route):
        script = site.publish(bundle, headers={"content-type": "text/javascript"})
        url = site.publish(f"<!doctype html><main></main><script src={script}></script>")
        page.goto(f"{url}?{urlencode({'server': site.allocator, 'key': trial.key, 'start': route})}")
        wait_for(lambda: page.evaluate("!!window.app"))

    return open_at


def test_only_what_comes_on_screen_enrols(page, site, trial, open_app):
    open_app("guarded")
    shows(page, "login")
    for route, text in (("suspended", "Loading"), ("below", "New")):
        page.evaluate(f"app.go('{route}')")
        shows(page, text)
        settle(page)
    assert trial.counts() == {}
    page.evaluate("document.querySelector('#offer').scrollIntoView()")
    trial.reaches(1, 0)


def test_it_asks_once_and_follows_a_login_and_a_stop(page, site, trial, open_app):
    site.fault = lambda path, body: "stalled"
    open_app("shop")
    shows(page)
    site.release.set()
    shows(page, "New", "Green")
    page.click("button")
    trial.reaches(1, 1)
    assert sum(asks(body) for _, body in site.posts) == 1

    page.evaluate("app.login('user-1')")
    trial.reaches(2, 1)
    trial.do("stop")
    wait_for(lambda: page.evaluate(f"app.client.preview('{trial.key}')")["reason"] == "stopped")
    page.evaluate("history.pushState(null, '', '/next')")
    shows(page, "Old", "Old")


def test_a_node_with_markup_that_react_reuses_is_shown_and_enrols_nobody(page, site, trial, open_app):
    site.fault = lambda path, body: "stalled"
    open_app("markup")
    page.evaluate("app.go('about')")
    shows(page, "about")
    site.release.set()
    page.evaluate(f"app.client.preview('{trial.key}')")
    settle(page)
    assert trial.counts() == {}
    page.evaluate("app.go('markup')")
    shows(page, "Green")
    page.evaluate("app.go('help')")
    shows(page, "help")


def test_openfeature_enrols_in_the_flags_that_are_read_and_its_track_counts(page, site, trial, open_app):
    unread = Green(site.server, f"{trial.key}-unread").put()
    flags = json.dumps({trial.key: "string", unread.key: "string"})
    open_app("about")
    page.evaluate(f"app.OpenFeature.setProviderAndWait(new app.AllocatorWebProvider(app.client, {flags}))")
    assert len(site.posts) == 1

    def read(kind, key, default):
        return page.evaluate(f"app.OpenFeature.getClient().get{kind}Details('{key}', {default!r})")

    assert read("Number", unread.key, 1)["errorCode"] == "TYPE_MISMATCH"
    assert read("String", "unlisted", "")["errorCode"] == "FLAG_NOT_FOUND"
    for subjects in (1, 2):
        details = read("String", trial.key, "Old")
        assert (details["value"], details["variant"], details["reason"]) == ("Green", "green", "SPLIT")
        page.evaluate(f"app.OpenFeature.getClient().track('{trial.event}', {{kind: 'shoes'}})")
        trial.reaches(subjects, subjects)
        page.evaluate("app.OpenFeature.setContext({targetingKey: 'user-1', roles: ['staff']})")
    assert (unread.counts(), site.events()[0]["properties"]) == ({}, {"kind": "shoes"})


@pytest.fixture(scope="module")
def next_url(project, server):
    files = {
        text.partition("\n")[0].removeprefix("// "): text
        for text in Manual("react.md", server).examples("jsx")
    }
    for name, text in (files | {"app/guarded/page.jsx": REDIRECTS, "app/plain/page.jsx": PLAIN}).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        # A busy machine must not make an answer late.
        (project / name).write_text(text.replace("{ server:", "{ timeout: 15000, server:"))
    env = os.environ | {"ALLOCATOR_URL": server.url, "ALLOCATOR_SERVER_TOKEN": server.server_token}
    env |= {"NEXT_TELEMETRY_DISABLED": "1"}
    program, port = str(project / "node_modules/.bin/next"), free_port()
    subprocess.run([program, "build"], cwd=project, env=env, check=True)
    log = project / "next.log"
    child = ChildProcess([program, "start", "-H", "127.0.0.1", "-p", str(port)], log, cwd=project, env=env)
    try:
        wait_for(lambda: "Ready" in log.read_text(), 60)
        yield f"http://127.0.0.1:{port}"
    finally:
        child.stop()


def test_next_renders_the_variant_on_the_server_and_enrols_nobody_there(next_url, server):
    manual = Manual("react.md", server)
    with httpx.Client(trust_env=False, timeout=30, headers={"user-agent": USER_AGENT}) as visitor:
        html = visitor.get(next_url).text
        question = {"experiment": "checkout", "subject": visitor.cookies["allocator_id"], "record": False}
    label = server.backend.post("/v1/assign", json=question).json()["payload"]
    assert re.search(r'<button id="buy"[^>]*>[^<]*', html)[0] == f'<button id="buy">{label}'
    assert manual.conversions("checkout") == {}


@pytest.mark.parametrize("by_link", [False, True])
def test_next_counts_what_was_shown_and_not_a_redirect_or_a_prefetch(page, next_url, server, by_link):
    manual = Manual("react.md", server)
    if by_link:
        page.goto(f"{next_url}/guarded")
        shows(page, "Shop")
        wait_for(lambda: page.evaluate("performance.getEntries().some(one => one.name.includes('_rsc'))"))
        settle(page)
        assert manual.conversions("checkout") == {}
        page.click("#shop")
    else:
        page.goto(next_url)
    wait_for(lambda: manual.conversions("checkout") and manual.conversions("headline"))
    page.click("#buy")
    page.click("#signup")
    text = page.evaluate("document.body.innerText")
    headline, button = (
        "question" if "Is your" in text else "control",
        "green" if "Buy now" in text else "control",
    )
    wait_for(lambda: manual.conversions("headline") == {headline: (1, 1)})
    wait_for(lambda: manual.conversions("checkout") == {button: (1, 1)})
