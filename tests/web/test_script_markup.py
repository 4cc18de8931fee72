"""Experiments made of data attributes alone."""

# ruff: noqa: F401

import pytest

from tests.support.browser import browser, new_page, page
from tests.support.green import Green, trial
from tests.support.site import site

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


def test_a_variant_without_a_payload_keeps_the_markup_and_is_counted(page, site, trial, wait_for):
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
