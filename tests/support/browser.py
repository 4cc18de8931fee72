"""Real Chromium. A test module imports the fixtures, and is marked `extra`:

from tests.support.browser import browser, new_page, page  # noqa: F401
"""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

# Chromium obeys only the last list of features to do without, so this repeats Playwright's.
UNWANTED = """
    AimEnabled AvoidCorsURLLoaderRestartOnRedirect AvoidUnnecessaryBeforeUnloadCheckSync
    DestroyProfileOnBrowserClose HttpsFirstBalancedModeAutoEnable HttpsUpgrades LensOverlay MediaRouter
    NetworkTimeServiceQuerying OptimizationHints PaintHolding PreconnectToSearch
    SuppressFullscreenFromUnfocusedView ThirdPartyStoragePartitioning
"""
# Each visitor's window would start processes for its address bar and for a next page: most of what it costs.
UNWANTED += "SpareRendererForSitePerProcess WebUIOmniboxAimPopup WebUIOmniboxPopup"
FLAGS = [
    f"--disable-features={','.join(UNWANTED.split())}",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Headless Chromium's own user agent is on the list of crawlers.
USER_AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
)


def launch(playwright, ignored=(), program="chromium"):
    path = shutil.which(program) or shutil.which("chromium")
    assert path, "these tests need `chromium` on PATH"
    return playwright.chromium.launch(
        executable_path=path,
        args=[*FLAGS, f"--user-agent={USER_AGENT}"],
        ignore_default_args=list(ignored),
    )


# Not for the session: while Playwright runs, `asyncio.run` fails in this thread.
@pytest.fixture(scope="module")
def browser():
    """The headless shell, if there is one, costs a test much less. It has no back/forward cache."""
    with sync_playwright() as playwright, launch(playwright, program="chromium-headless-shell") as launched:
        yield launched


@pytest.fixture
def new_page(browser):
    """Opens a page for a new visitor, given a context's options. An uncaught error fails the test."""
    errors = []
    with ExitStack() as stack:

        def open_page(**options):
            context = stack.enter_context(browser.new_context(**options))
            context.set_default_timeout(20_000)
            context.on("weberror", lambda failure: errors.append(failure.error))
            return context.new_page()

        yield open_page
    assert not errors


@pytest.fixture
def page(new_page):
    return new_page()
