"""Experiments made of data attributes alone."""

# ruff: noqa: F401

import pytest

from tests.support.browser import browser, new_page, page
from tests.support.green import Green, trial
from tests.support.site import asks, site
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

# What the headline showed in each frame that the browser painted.
FILM = """
    film = [];
    (function shoot() {
        const headline = document.querySelector("h1");
        if (headline) film.push(headline.checkVisibility({visibilityProperty: true}) && headline.textContent);
        requestAnimationFrame(shoot);
    })();
"""


def headline(trial):
    return f"<h1 data-allocator={trial.key} data-allocator-click={trial.event}>Old</h1>"


def test_the_original_is_never_painted_and_the_payload_stays_text(page, site, trial):
    text = "<img src=x onerror=alert(1)> & more"
    trial.put(text)
    site.fault = lambda path, body: "stalled"
    page.add_init_script(FILM)
    strict = {
        "content-security-policy": f"default-src {site.allocator}/; script-src 127.0.0.1:* 'unsafe-eval'"
    }
    page.goto(site.page(headline(trial), headers=strict))
    page.wait_for_function("film.length > 2")
    site.release.set()
    page.wait_for_function("film.at(-1)")
    assert set(page.evaluate("film")) == {False, text}
    assert page.get_attribute("h1", "data-allocator-variant") == "green"
    assert page.locator("img").count() == 0
    trial.reaches(1, 0)


def test_a_variant_without_a_payload_keeps_the_markup_and_is_counted(page, site, trial):
    trial.put(weights=(1, 0))
    page.goto(site.page(f"<h1 data-allocator={trial.key}>An <i>old</i> one</h1>"))
    wait_for(lambda: trial.counts() == {"control": (1, 0)})
    assert page.inner_html("h1") == "An <i>old</i> one"
    assert page.is_visible("h1")


def test_a_click_counts_for_its_own_experiment_alone(page, site, trial):
    other = Green(site.server, f"{trial.key}-other", trial.event).put({"title": "Other"})
    card = f"""<div data-allocator={other.key}><h2 data-allocator-text=title>Old</h2>
        <button data-allocator-click={trial.event} onclick="event.stopPropagation()"><b>Read</b></button>
        </div>
        <p data-allocator-click={trial.event}>Both</p>"""
    page.goto(site.page(headline(trial) + card))
    page.wait_for_selector("text=Other")
    page.click("text=Green")
    page.click("text=Green", button="middle")
    page.click("text=Green", button="right")
    page.click("text=Read")
    trial.reaches(1, 2)
    other.reaches(1, 1)
    page.click("text=Both")
    trial.reaches(1, 3)
    other.reaches(1, 2)


def test_an_element_is_recorded_only_once_it_is_on_screen(page, site, trial):
    page.goto(site.page(f"<div style='height: 300vh'></div>{headline(trial)}{headline(trial)}"))
    page.wait_for_selector("text=Green")
    page.evaluate("key => allocator.preview(key)", trial.key)
    assert trial.counts() == {}
    page.locator("h1").last.scroll_into_view_if_needed()
    trial.reaches(1, 0)
    assert [body.get("record") for _, body in site.posts] == [False, False, None]


def test_elements_that_are_added_or_reused_later_are_swapped_without_flicker(page, site, trial):
    other = Green(site.server, f"{trial.key}-other").put("Other")
    page.add_init_script(FILM)
    page.goto(site.page())
    page.evaluate("html => document.body.innerHTML = `<main>${html}</main>`", headline(trial))
    trial.reaches(1, 0)
    page.wait_for_function("film.at(-1)")
    page.evaluate("key => document.querySelector('h1').dataset.allocator = key", other.key)
    other.reaches(1, 0)
    page.wait_for_function("film.at(-1) == 'Other'")
    assert set(page.evaluate("film")) - {False} == {"Green", "Other"}


def test_an_element_that_arrives_in_two_pieces_is_swapped_whole(page, site, trial):
    page.goto(site.page(f"<h1 data-allocator={trial.key}>The old ", "headline</h1>"), wait_until="commit")
    page.wait_for_selector("text=Green")
    site.release.set()
    page.wait_for_load_state()
    assert page.inner_text("h1") == "Green"
    # From here on the text is the page's again, or its translator's.
    page.evaluate("document.querySelector('h1').textContent = 'Vert'")
    assert page.inner_text("h1") == "Vert"


FAR_BELOW = "<div style='height: 300vh'></div>"
TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
# An event leaves after all that came before it, so once it has arrived nothing else is on its way.
LAST_WORD = f"{TWO_FRAMES}.then(() => allocator.track('last-word'))"


def settle(page, site):
    before = len(site.events())
    page.evaluate(LAST_WORD)
    wait_for(lambda: "last-word" in [event["event"] for event in site.events()[before:]])
    page.wait_for_function("!Object.values(localStorage).some(item => JSON.parse(item).body)")


def test_ten_experiments_take_one_request_and_a_refused_one_costs_the_others_nothing(page, site, trial):
    trials = [Green(site.server, f"{trial.key}-{number}").put() for number in range(10)]
    url = site.page("".join(f"<p data-allocator={one.key}>Old</p>" for one in trials))
    page.goto(url)
    for one in trials:
        one.reaches(1, 0)
    assert [(asks(body), len(body)) for _, body in site.posts] == [(True, 10), (False, 10)]

    Green(site.server, f"{trial.key}-price").put(server_only=True)
    page.goto(site.page(f"<p data-allocator={trial.key}-price>Old</p>{headline(trial)}"))
    trial.reaches(1, 0)
    page.wait_for_selector("text=Old")


def test_an_element_that_is_reused_for_something_else_is_let_go(page, site, trial):
    reuse = "delete document.querySelector('h1').dataset.allocator"
    site.fault = lambda path, body: "stalled"
    page.goto(site.page(headline(trial)))
    page.evaluate(reuse)
    site.release.set()
    page.wait_for_selector("text=Old")

    page.goto(site.page(FAR_BELOW + headline(trial)))
    page.wait_for_selector("text=Green")
    page.evaluate(reuse)
    page.locator("h1").scroll_into_view_if_needed()
    settle(page, site)
    assert (page.inner_text("h1"), page.get_attribute("h1", "data-allocator-variant")) == ("Old", None)
    assert trial.counts() == {}


def test_the_next_route_gets_past_a_timeout_and_learns_of_a_stop(page, site, trial):
    route = (
        "([to, html]) => { history.pushState(0, '', to); document.querySelector('main').innerHTML = html }"
    )
    site.fault = lambda path, body: "down"
    page.goto(site.page(f"<p data-allocator={trial.key}>An <i>old</i> one</p><main></main>"))
    page.wait_for_selector("text=An old one")
    site.fault = lambda path, body: None
    page.evaluate(route, ["/second", headline(trial)])
    trial.reaches(1, 0)
    assert page.locator("text=Green").count() == 2

    trial.do("stop")
    wait_for(lambda: page.evaluate("key => allocator.preview(key)", trial.key)["reason"] == "stopped")
    page.evaluate(route, ["/third", ""])
    page.wait_for_selector("text=An old one")
    assert page.inner_html("p") == "An <i>old</i> one"


def test_a_stop_reaches_a_page_that_stays_open(page, site, trial):
    page.clock.install()
    page.goto(site.page(headline(trial)))
    trial.reaches(1, 0)
    trial.do("stop")
    wait_for(lambda: page.evaluate("key => allocator.preview(key)", trial.key)["reason"] == "stopped")
    page.clock.run_for(60_000)
    page.wait_for_selector("text=Old")


def test_a_page_that_stays_open_enters_the_next_phase_though_its_variant_is_the_same(page, site, trial):
    page.clock.install()
    page.goto(site.page(headline(trial)))
    trial.reaches(1, 0)
    trial.do("restart")
    wait_for(lambda: page.clock.run_for(60_000) or trial.counts() == {"green": (1, 0)}, interval=1)


@pytest.mark.parametrize("content", ["<p>Old</p>", "<i style='display: contents'><p>Old</p></i>", "Old", ""])
def test_a_wrapper_without_a_box_enrols_when_its_content_is_on_screen(page, site, trial, content):
    trial.put({"unused": 1})
    wrapper = f"<section><div style='display: contents' data-allocator={trial.key}>{content}</div></section>"
    page.goto(site.page(f"{FAR_BELOW}{wrapper}<p>The end</p>"))
    page.wait_for_selector("[data-allocator-variant]", state="attached")
    settle(page, site)
    assert trial.counts() == {}
    page.get_by_text("The end").scroll_into_view_if_needed()
    trial.reaches(1, 0)


def test_a_click_on_a_label_counts_once(page, site, trial):
    click = f"data-allocator-click={trial.event}"
    forms = f"""<label {click}><b>Around</b><input id=inner type=checkbox></label>
        <p {click}><label for=beside>Beside</label><input id=beside type=checkbox></p>
        <label for=own>Own</label><input id=own type=checkbox {click}>
        <label {click}>Disabled<input type=checkbox disabled></label>"""
    page.goto(site.page(headline(trial) + forms))
    trial.reaches(1, 0)
    for target in ("text=Around", "#inner", "text=Beside", "#beside", "text=Own", "text=Disabled"):
        page.click(target, force=True)
    settle(page, site)
    assert trial.counts() == {"green": (1, 6)}


def test_a_number_is_shown_and_what_cannot_be_is_reported(page, site, trial):
    whole = Green(site.server, f"{trial.key}-whole").put(0)
    trial.put({"price": 9.5, "sizes": [1]})
    fields = "<b data-allocator-text=price>12</b> <i data-allocator-text=sizes>All</i>"
    with page.expect_console_message(lambda message: "[1] is not shown" in message.text):
        page.goto(
            site.page(f"<p data-allocator={trial.key}>{fields}</p><h1 data-allocator={whole.key}>3</h1>")
        )
    whole.reaches(1, 0)
    assert (page.inner_text("p"), page.inner_text("h1")) == ("9.5 All", "0")
