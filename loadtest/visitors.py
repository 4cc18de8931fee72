"""An A/A test in Chromium, whose counts must equal what the pages really showed and did.

Seeded people browse a shop that has a consent banner, routes and logins, over networks that are slow or
fail. What they saw is read from the page and their id from the browser's cookies, never from the script.
"""

import argparse
import asyncio
import random
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

from playwright.async_api import Browser, Page, async_playwright

from loadtest.report import positive, require_equal, table
from loadtest.targets import Ours
from tests.support.browser import launch
from tests.support.server import Server
from tests.support.site import Site, asks

TIMEOUT = 0.4  # seconds that a page waits for its variant
RECOUNT_WAIT = 90  # seconds for the journal to add the events that came before their links
NETWORKS = {"good": 4, "slow": 2, "flaky": 3, "down": 1, "asks only": 1}
STEPS = {"load": 4, "route": 5, "scroll": 3, "click": 4, "leave": 1, "purchase": 2, "network": 4}
STEPS |= {"consent": 1, "login": 2, "logout": 1}
FIGURES = ("subjects", "clicks", "buyers")

SHOP = """<!doctype html>
<script src="{allocator}/allocator.js" data-consent="required" data-timeout="{timeout}"></script>
<nav style="position: fixed; right: 0">
  <button data-allocator-click="{key}-click">Basket</button>
  <a data-allocator-click="{key}-click" href="{elsewhere}">Partner</a>
</nav>
<main></main>
<script>
  const hero = `<div id="hero" data-allocator="{key}" data-allocator-click="{key}-click" style="width: 50%">
    <p data-allocator-show="a" hidden>a</p><p data-allocator-show="b" hidden>b</p>
    <p data-allocator-show="default">default</p></div>`;
  const routes = {{ top: hero, below: `<div style="height: 300vh"></div>${{hero}}`, plain: "" }};
  const show = (route) => {{
    document.querySelector("main").innerHTML = routes[route];
    scrollTo(0, 0);
  }};
  show(location.search.slice(1));
</script>"""

# Once the hero is visible and has been painted: its text, if it is on screen.
LOOK = """async () => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const hero = document.querySelector("#hero");
  while (hero && !hero.checkVisibility({ visibilityProperty: true })) await frame();
  for (let i = 0; i < 3; i++) await frame();
  return hero && hero.getBoundingClientRect().top < innerHeight ? hero.innerText.trim() : null;
}"""
DELIVERED = "!Object.values(localStorage).some((item) => JSON.parse(item).body)"


class Truth:
    """What the server should count. A browser keeps the variant that it showed, or else gets its login's."""

    def __init__(self) -> None:
        self.shown: dict[str, str] = {}  # by the id under which a subject first saw a variant
        self.logins: dict[str, str] = {}  # by cookie id
        self._events: list[tuple[str, str, int, bool]] = []  # name, cookie, subjects so far, whether one then
        self.happened = Counter[str]()

    def subject_of(self, cookie: str | None) -> str | None:
        login = self.logins.get(cookie or "")
        linked = [other for other, owner in self.logins.items() if owner == login]
        return next((one for one in (cookie, *linked) if one in self.shown), None)

    def saw(self, cookie: str, variant: str) -> None:
        first = self.shown.setdefault(self.subject_of(cookie) or cookie, variant)
        require_equal(f"the variant that {cookie} saw again", variant, first)

    def did(self, event: str, cookie: str | None) -> None:
        if cookie:
            self._events.append((event, cookie, len(self.shown), bool(self.subject_of(cookie))))

    def _counted(self) -> list[tuple[str, str, bool]]:
        """An event counts if its person had seen a variant, even if only a later login tells who that was."""
        order = {subject: number for number, subject in enumerate(self.shown)}
        return [
            (event, subject, known)
            for event, cookie, subjects_before, known in self._events
            if (subject := self.subject_of(cookie)) and order[subject] < subjects_before
        ]

    def before_their_login(self) -> int:
        return sum(not known for *_, known in self._counted())

    def counts(self) -> dict[str, tuple[int, ...]]:
        clicks = [subject for event, subject, _ in self._counted() if event == "click"]
        buyers = {subject for event, subject, _ in self._counted() if event == "purchase"}
        tallies = [Counter(map(self.shown.get, subjects)) for subjects in (self.shown, clicks, buyers)]
        return {variant: tuple(tally[variant] for tally in tallies) for variant in "ab"}


class Network:
    """One browser's link to Allocator. It delays and loses requests, but keeps their order."""

    def __init__(self, seed: float) -> None:
        self.state, self._draw, self._free_at = "good", random.Random(seed), 0.0

    def __call__(self, path: str, body: Any) -> str | None:
        state = self.state
        delay = self._draw.uniform(0, 2 * TIMEOUT) if state == "slow" else 0
        self._free_at = arrives = max(time.monotonic() + delay, self._free_at + 0.02)
        time.sleep(max(0, arrives - time.monotonic()))
        if state == "flaky":
            return self._draw.choice([None, None, "down", "busy", "lost"])
        return "down" if state == "down" or (state == "asks only" and not asks(body)) else None


class Visit:
    """Somebody's time in one browser."""

    def __init__(self, page: Page, site: Site, key: str, truth: Truth, draw: random.Random, login: str):
        self._page, self._site, self._key, self._truth = page, site, key, truth
        self._draw, self._login = draw, login
        self._network = site.fault = Network(draw.random())
        shop = SHOP.format(
            allocator=site.allocator, elsewhere=site.elsewhere, key=key, timeout=TIMEOUT * 1000
        )
        self._url = site.publish(shop)
        self._consented = self._logged_in = False
        self._drawn_for: str | None = None  # the id under which the hero was put on the page
        self._routes = 0

    async def run(self, steps: int) -> None:
        await self.load()
        if self._draw.random() < 0.8:
            await self.consent()
        for step in self._draw.choices(list(STEPS), list(STEPS.values()), k=steps):
            self._truth.happened[step] += 1
            await getattr(self, step)()
        await self._come_back()

    async def _cookie(self) -> str | None:
        cookies = {cookie["name"]: cookie["value"] for cookie in await self._page.context.cookies()}
        return cookies.get("allocator_id") if self._consented else None

    async def _look(self) -> str | None:
        """The variant on screen, if it was drawn for whoever is here now."""
        text, cookie = await self._page.evaluate(LOOK), await self._cookie()
        if text and cookie and cookie == self._drawn_for:
            self._truth.happened["default shown" if text == "default" else "variant shown"] += 1
            if text != "default":
                self._truth.saw(cookie, text)
                return str(text)
        return None

    async def _come_back(self) -> None:
        """A page on a good network, which delivers what is waiting."""
        state, self._network.state = self._network.state, "good"
        await self.load("plain")
        await self._page.wait_for_function(DELIVERED)
        self._network.state = state

    def _somewhere(self) -> str:
        return self._draw.choice(["top", "top", "below", "plain"])

    async def load(self, route: str | None = None) -> None:
        await self._page.goto(f"{self._url}?{route or self._somewhere()}")
        self._drawn_for = await self._cookie()
        await self._look()

    async def route(self) -> None:
        self._routes += 1
        change = "([path, route]) => { history.pushState(0, '', path); show(route) }"
        await self._page.evaluate(change, [f"/route-{self._routes}", self._somewhere()])
        self._drawn_for = await self._cookie()
        await self._look()

    async def scroll(self) -> None:
        await self._page.evaluate("scrollTo(0, document.body.scrollHeight)")
        await self._look()

    async def _clicked(self) -> None:
        self._truth.did("click", await self._cookie())

    async def click(self) -> None:
        if self._draw.random() < 0.5 and await self._page.locator("#hero").count():
            await self._page.click("#hero")
            if await self._look():  # A click on the default is for no variant.
                await self._clicked()
        else:
            await self._page.click("button")
            await self._clicked()

    async def leave(self) -> None:
        await self._page.click("a")
        await self._page.wait_for_url(self._site.elsewhere)
        await self._clicked()
        await self.load()

    async def network(self) -> None:
        self._network.state = self._draw.choices(list(NETWORKS), list(NETWORKS.values()))[0]

    async def consent(self) -> None:
        if self._consented:
            await self._come_back()  # A withdrawal drops what is waiting, as it must.
            self._network.state = "good"
            await self.load("below")
            await self._page.evaluate("allocator.consent(false)")
            self._consented = self._logged_in = False
            if self._draw.random() < 0.5:
                return
        await self._page.evaluate("allocator.consent(true)")
        self._consented = True

    async def _backend(self, path: str, **body: object) -> Any:
        for _ in range(10):
            answer = await asyncio.to_thread(self._site.server.backend.post, path, json=body)
            if answer.status_code != 503:  # which a busy machine causes, and a backend sends again
                break
        return answer.raise_for_status()

    async def purchase(self) -> None:
        if cookie := await self._cookie():
            await self._come_back()
            ids = {"subject": self._login, "same_as": cookie} if self._logged_in else {"subject": cookie}
            await self._backend("/v1/events", event=f"{self._key}-purchase", **ids)
            self._truth.did("purchase", cookie)

    async def login(self) -> None:
        """By the manual's recipe. If somebody is logged in, their session has ended and another logs in."""
        if not (cookie := await self._cookie()):
            return
        if self._logged_in:
            self._login += "+"
        if self._login in self._truth.logins.values():
            self._truth.happened["login under a second id"] += 1
            await self._come_back()
        if (await self._backend("/v1/links", subject=self._login, same_as=cookie)).status_code != 204:
            self._truth.happened["login on somebody else's id"] += 1
            cookie = f"{self._draw.getrandbits(128):x}"
            await self._page.context.add_cookies(
                [{"name": "allocator_id", "value": cookie, "url": self._url}]
            )
            await self._backend("/v1/links", subject=self._login, same_as=cookie)
        require_equal("the login of an id", self._truth.logins.setdefault(cookie, self._login), self._login)
        self._logged_in = True
        await self.load()

    async def logout(self) -> None:
        if self._logged_in:
            await self.load("plain")
            await self._page.evaluate("allocator.logout()")
            self._logged_in = False
            self._login += "+"


async def _person(browser: Browser, server: Server, key: str, truth: Truth, name: str, steps: int) -> None:
    draw = random.Random(name)
    for _ in range(draw.choice([1, 1, 2])):
        truth.happened["browser"] += 1
        with ExitStack() as stack:
            async with await browser.new_context() as context:
                page = await context.new_page()
                await Visit(page, Site(server, stack), key, truth, draw, f"{key}-{name}").run(steps)


async def _crowd(server: Server, key: str, truth: Truth, names: list[str], steps: int) -> None:
    async def one_by_one() -> None:
        while names:
            await _person(browser, server, key, truth, names.pop(), steps)

    async with async_playwright() as playwright, await launch(playwright) as browser:
        await asyncio.gather(*(one_by_one() for _ in range(3)))


def _figures(server: Server, key: str) -> dict[str, tuple[int, ...]]:
    clicks, purchases = server.admin.get(f"/v1/experiments/{key}/status").json()["metrics"]
    pairs = zip(clicks["variants"], purchases["variants"], strict=True)
    return {one["key"]: (one["subjects"], one["total"], other["conversions"]) for one, other in pairs}


def simulate(server: Server, key: str, people: int, steps: int, seed: int) -> tuple[Truth, dict[str, Any]]:
    """What happened, and the server's figures for each variant."""
    metrics = [{"key": f"{key}-click", "type": "count"}, {"key": f"{key}-purchase"}]
    definition = {"variants": [{"key": "a"}, {"key": "b"}], "metrics": metrics}
    server.admin.put(f"/v1/experiments/{key}", json=definition).raise_for_status()
    truth = Truth()
    asyncio.run(_crowd(server, key, truth, [f"{seed}-{number}" for number in range(people)], steps))
    truth.happened["event that a later login made count"] = truth.before_their_login()
    deadline = time.monotonic() + RECOUNT_WAIT
    while (counted := _figures(server, key)) != truth.counts() and time.monotonic() < deadline:
        time.sleep(0.5)
    return truth, counted


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m loadtest visitors", description=__doc__)
    parser.add_argument("--people", type=positive, default=50)
    parser.add_argument("--steps", type=positive, default=16, help="that a person takes in one browser")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    with Ours(1) as ours:
        truth, counted = simulate(ours.server, "hero", args.people, args.steps, args.seed)
    table(["What happened", "Times"], [[name, f"{n:,}"] for name, n in sorted(truth.happened.items())])
    rows = [
        [f"{variant}, {source}", *(f"{figure:,.0f}" for figure in figures[variant])]
        for variant in "ab"
        for source, figures in (("on the pages", truth.counts()), ("on the server", counted))
    ]
    table(["Variant", *map(str.capitalize, FIGURES)], rows)
    require_equal("the server's counts", counted, truth.counts())
    return 0
