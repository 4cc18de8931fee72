"""The dashboard in Chromium. A console error, or a request to another origin, fails the test."""

import re

import pytest
from playwright.sync_api import expect

expect.set_options(timeout=20_000)


@pytest.fixture
def visit(new_page):
    """Opens a signed-in page. The browser logs each refused request, so `expected` says which are meant."""
    faults = []

    def open_page(server, route=None, expected="^$", **options):
        page = new_page(**options)

        def on_console(message):
            if message.type in ("error", "warning") and not re.search(expected, message.text):
                faults.append(message.text)

        page.on("console", on_console)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(f"{server.url}/") or faults.append(sent.url))
        if route is not None:
            proof = {"token": server.admin_token}
            page.request.post(f"{server.url}/session", data=proof, headers={"x-allocator-dashboard": "1"})
            page.goto(f"{server.url}/#/{route}")
        return page

    yield open_page
    assert not faults


def press(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).last.click()


def field(page, path):
    return page.locator(f'[data-path="{path}"]').locator("input, select, textarea").first


def error_at(page, path):
    return page.locator(f'[data-path="{path}"] > .error')


def subjects_shown(page):
    return page.locator(".verdict .value").first
