"""The dashboard in Chromium. A console error, or a request to another origin, fails any test here."""

import re
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, new_page  # noqa: F401
from tests.support.dashboard import error_at, field, press, subjects_shown, visit  # noqa: F401
from tests.support.nginx import nginx
from tests.support.redis_servers import free_port
from tests.support.trial import Trial, ok, people, stamp
from tests.support.waiting import wait_for

pytestmark = pytest.mark.extra

NAMES = ["Größe é", "対照群" * 21, "🎉 مرحبا", "<script>alert(1)</script>", "<b>%{x}</b> &amp; $5$", "W" * 64]

NGINX = "server { listen 127.0.0.1:%d; location /ab/ { proxy_pass %s/; } }"


@pytest.fixture
def proxied(server, tmp_path):
    """The server under a sub-path of an nginx that has its default buffering."""
    port = free_port()
    with nginx(tmp_path, port, NGINX % (port, server.url)):
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}/ab", admin_token=server.admin_token)


def test_from_the_printed_link_to_a_shipped_winner(start_server, visit):
    server = start_server()
    link = f"{server.url}/#sign-in={server.admin.post('/v1/sign-in-links').json()['code']}"
    preview = visit(server)
    preview.goto(link)  # as a link preview would, scripts and all
    expect(preview.get_by_role("button", name="Open the dashboard")).to_be_visible()
    page = visit(server, expected="ERR_|401")
    page.goto(link)
    press(page, "Open the dashboard")
    assert "sign-in" not in page.url
    page.get_by_role("link", name="Create an experiment").click()
    field(page, "key").fill("button")
    page.get_by_label("Primary metric").fill("buy")
    page.get_by_label("Counts for", exact=True).fill("1")
    page.get_by_label("Counts for, unit").select_option("seconds")
    press(page, "Create experiment", "Launch")
    expect(page.get_by_role("heading", name="Waiting for the first subjects")).to_be_visible()

    requests = [{"experiment": "button", "subject": number} for number in range(2000)]
    now = stamp(time.time())  # within the short window, however slow this machine is
    answers = ok(server.backend.post("/v1/assign/batch", json=requests))
    buyers = [at for at, one in enumerate(answers) if at % (10 if one["variant"] == "control" else 3) == 0]
    events = [{"subject": at, "event": "buy", "timestamp": now} for at in buyers]
    ok(server.backend.post("/v1/events", json=events))
    expect(subjects_shown(page)).to_have_text("2,000")
    expect(page.get_by_role("heading", name="Ship treatment")).to_be_visible()
    press(page, "Ship it…", "Stop and ship")
    expect(page.locator(".changes")).to_contain_text("Stopped, serving treatment")
    served = ok(server.backend.post("/v1/assign", json={"experiment": "button", "subject": "new"}))
    assert (served["variant"], served["reason"]) == ("treatment", "stopped")

    server.stop()
    expect(page.locator(".lost")).to_contain_text("Connection lost")
    server.start()
    expect(page.locator(".lost")).to_be_hidden()
    press(page, "Sign out")
    page.get_by_label("Admin token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not the admin token")
    page.get_by_label("Admin token").fill(server.admin_token)
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="treatment won")).to_be_visible()


def test_neither_a_likely_winner_nor_a_contradicted_verdict_looks_like_an_all_clear(server, visit):
    trial = Trial(server, metrics=[{"key": "buy", "window": "PT1S"}])

    def arrive(count, **one_in):
        subjects = people(count)
        began, served = time.time(), trial.variants(subjects)
        groups = ([one for one, got in zip(subjects, served, strict=True) if got == key] for key in one_in)
        buyers = [one for group, step in zip(groups, one_in.values(), strict=True) for one in group[::step]]
        trial.track_all(buyers, timestamp=stamp(began))

    arrive(400, control=40, green=10)
    page = visit(server, f"experiments/{trial.key}")
    expect(page.locator(".call")).to_contain_text("green is the best guess so far")
    expect(page.locator(".pair")).to_contain_text("Likely better, but not proven")
    arrive(1500, control=10, green=3)
    wait_for(lambda: len(ok(server.admin.get(f"{trial.path}/log"))) > 1)  # the verdict is recorded
    arrive(3000, control=2, green=50)
    expect(page.locator(".call.warn h2")).to_have_text("Keep the control")
    expect(page.locator(".call")).to_contain_text("The earlier verdict, to ship green, is withdrawn")


def test_behind_nginx_an_update_keeps_zoom_scroll_and_focus(server, proxied, visit):
    trial = Trial(server)

    def arrive():
        subjects = people(500)
        trial.assign_all(subjects)
        trial.track_all(subjects[::4])

    arrive()
    page = visit(proxied, f"experiments/{trial.key}")
    expect(page.locator(".snippet")).to_contain_text(f"{proxied.url}/allocator.js")
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/ab"]
    plot = page.locator('[data-chart="posteriors"] .plot')
    plot.scroll_into_view_if_needed()
    area = plot.locator(".nsewdrag")
    area.drag_to(area, source_position={"x": 150, "y": 80}, target_position={"x": 300, "y": 80}, force=True)
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    page.get_by_label("Baseline").focus()
    plot.evaluate("plot => plot.scrollIntoView()")  # A sentence in sight above it would push it down.
    # Its place on screen, since the browser scrolls to keep that when a sentence above it changes length.
    place = "Math.round(plot.getBoundingClientRect().top)"
    state = f"plot => [plot.layout.xaxis.range, {place}, document.activeElement.ariaLabel]"
    before, peak = plot.evaluate(state), plot.evaluate("plot => plot.data[0].y[60]")

    arrive()
    expect(subjects_shown(page)).to_have_text("1,000")
    page.wait_for_function("peak => document.querySelector('.plot').data[0].y[60] !== peak", arg=peak)
    assert plot.evaluate(state) == before
    page.get_by_label("Baseline").select_option("green")
    expect(page.locator('[data-chart="lift_density"]')).to_contain_text(
        "control is better (higher) than green"
    )
    expect(page.locator(".pair .figures")).to_contain_text("than green")


def test_odd_names_stay_text_and_fit_a_phone(server, visit):
    description = " ".join(NAMES)
    variants = [{"key": name} for name in NAMES + [f"v{number}" for number in range(94)]]
    trial, subjects = Trial(server, description=description, variants=variants), people(3000)
    served = trial.variants(subjects)
    trial.track_all(
        [subject for subject, variant in zip(subjects, served, strict=True) if variant in NAMES][::2]
    )
    page = visit(server, "", viewport={"width": 360, "height": 740})
    page.get_by_label("Search experiments").fill(trial.key)
    expect(page.locator("tbody th small")).to_have_text([description])
    page.get_by_role("link", name=trial.key).click()
    press(page, "These are the likeliest best. Show all 100")
    expect(page.locator(".results tbody th")).to_have_text([variant["key"] for variant in variants])

    plot = page.locator('[data-chart="posteriors"] .plot')
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".nsewdrag")).to_be_visible()
    for curve in (3, 4):
        plot.evaluate("(plot, curveNumber) => Plotly.Fx.hover(plot, [{curveNumber, pointNumber: 60}])", curve)
        expect(plot.locator(".hovertext")).to_contain_text(NAMES[curve])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_label("A page of your site").fill("shop.test/cart?a=1")
    link = page.get_by_role("link", name="Open preview").nth(4).get_attribute("href")
    key = ok(server.admin.get(f"{trial.path}/preview"))["preview_key"]
    wanted = {"a": ["1"], "allocator": [f"{trial.key}:{NAMES[4]}"], "allocator_key": [key]}
    assert parse_qs(urlsplit(link).query) == wanted


def test_an_edit_changes_only_what_was_edited_and_never_overwrites(server, visit):
    trial = Trial(
        server,
        variants=[{"key": "a", "payload": {"id": 2**63 - 1, "no": None}}, {"key": "b", "payload": "null"}],
        metrics=[
            {"key": "buy", "window": "PT1H30M", "prior": {"from": "control"}},
            {"key": "sum", "type": "value", "model": "lognormal", "guardrail": True, "goal": "increase"},
            {"key": "basket", "type": "ratio", "numerator": "sum", "denominator": "buy"},
        ],
        policy={"type": "thompson", "half_life": "P2W", "by": "device"},
        segments=[{"key": "device", "values": ["phone"]}],
        targeting={"not": {"attribute": "staff", "equals": True}},
        traffic=0.07,
        ends_after="P400D",
    )
    before = ok(server.admin.get(trial.path))
    page = visit(server, f"experiments/{trial.key}/edit")
    field(page, "description").fill("Edited")
    press(page, "Save changes")
    expect(page.locator(".summary")).to_contain_text("Edited")
    assert ok(server.admin.get(trial.path)) == before | {"description": "Edited"}

    page.get_by_role("link", name="Edit").click()
    field(page, "traffic").fill("50")
    trial.do("pause")
    trial.do("resume")
    press(page, "Save changes")
    expect(page.locator(".summary")).to_contain_text("Edited")
    assert ok(server.admin.get(trial.path)) == before | {"description": "Edited", "traffic": 0.5}


def test_the_form_plans_and_puts_errors_beside_their_fields(server, visit, key):
    taken = Trial(server)
    page = visit(server, "new", expected="400|412")
    field(page, "key").fill("no spaces")
    field(page, "variants[1].payload_type").select_option("JSON")
    field(page, "variants[1].payload").fill("{green")
    press(page, "Add a metric", "Remove metric 2", "Create experiment")
    expect(error_at(page, "key")).to_contain_text("letters, digits")
    expect(error_at(page, "variants[1].payload")).to_contain_text("not JSON")
    field(page, "key").fill(taken.key)
    field(page, "variants[1].payload").fill('"green"')
    field(page, "metrics[0].key").fill("buy")
    field(page, "metrics[0].window").fill("9999")
    press(page, "Create experiment")
    expect(error_at(page, "metrics[0].window")).to_contain_text("at most 3,650 days")
    field(page, "metrics[0].window").fill("3")
    press(page, "Create experiment")
    expect(error_at(page, "key")).to_contain_text("exists already")

    field(page, "key").fill(key)
    page.get_by_label("Rate today").fill("13")
    planned = ok(server.admin.post("/v1/plan", json={"baseline": 0.13, "mde": 0.1}))["planned"]
    press(page, f"Use the plan of {planned['planned_subjects']:,}", "Create experiment", "Launch")
    expect(page.get_by_role("heading", name=key, exact=True)).to_be_visible()
    created = ok(server.admin.get(f"/v1/experiments/{key}"))
    assert created["analysis"]["planned_subjects"] == planned["planned_subjects"]
    assert (created["variants"][1]["payload"], created["metrics"][0]["window"]) == ("green", "P3D")


def test_pause_resume_traffic_stop_archive_and_delete(server, visit):
    trial = Trial(server)
    page = visit(server, f"experiments/{trial.key}", expected="404")
    press(page, "Pause", "Resume", "Traffic…")
    page.get_by_label("Percent of eligible visitors").fill("7")
    press(page, "Set traffic")
    expect(page.locator(".verdict")).to_contain_text("7%")
    for link, name in (("the report", "html"), ("as CSV", "csv"), ("sidecar", "sidecar.json")):
        press(page, "More")
        with page.expect_download() as download:
            page.get_by_role("link", name=link).click()
        assert (download.value.suggested_filename, download.value.failure()) == (f"{trial.key}.{name}", None)
    press(page, "More", "Stop and ship…")
    page.get_by_label("Variant to serve").select_option("green")
    expect(page.get_by_role("dialog")).to_contain_text("The verdict is not to ship")
    press(page, "Stop and ship")
    expect(page.get_by_role("dialog")).to_be_hidden()
    press(page, "More", "Archive…", "Archive")
    log = ["Archived", "Stopped, serving green", "Changed traffic to 7%", "Resumed", "Paused", "Created"]
    expect(page.get_by_label("Changes").locator("li > p:first-child")).to_have_text(log)
    press(page, "More", "Delete…", "Delete for good")
    expect(page.get_by_role("alert")).to_contain_text("not the experiment's key")
    page.get_by_label(f"Type {trial.key}").fill(trial.key)
    press(page, "Delete for good")
    expect(page.get_by_role("heading", name="Experiments")).to_be_visible()
    assert server.admin.get(trial.path).status_code == 404


def test_a_guardrail_needs_its_goal_chosen_and_gets_no_tick_without_events(server, key, visit):
    page = visit(server, "new", expected="400")
    field(page, "key").fill(key)
    page.get_by_label("Primary metric").fill("buy")
    press(page, "Add a metric")
    field(page, "metrics[1].key").fill(f"refund-{key}"[:60])
    page.get_by_label("Guardrail", exact=True).check()
    press(page, "Create experiment")
    expect(error_at(page, "metrics[1].goal")).to_contain_text("must state its")
    field(page, "metrics[1].goal").select_option("Lower")
    press(page, "Create experiment", "Launch")
    expect(page.get_by_role("heading", name="Waiting for the first subjects")).to_be_visible()
    assert "mde" not in ok(server.admin.get(f"/v1/experiments/{key}"))["analysis"]
    ok(server.backend.post("/v1/assign/batch", json=[{"experiment": key, "subject": s} for s in people(200)]))
    expect(subjects_shown(page)).to_have_text("200")
    check = page.locator(".checks li", has_text="event has come yet")
    expect(check.locator(".sign")).to_have_class("sign plain")


def test_a_broken_split_shows_its_shares_and_calls_nothing_better(server, visit):
    trial, subjects = Trial(server), people(2000)
    previews = list(zip(subjects, trial.variants(subjects, record=False), strict=True))
    green, control = ([one for one, got in previews if got == key] for key in ("green", "control"))
    trial.assign_all(green + control[::2])
    trial.track_all(green[::2] + control[::20])
    page = visit(server, f"experiments/{trial.key}")
    expect(page.locator(".checks").first).to_contain_text("seen, 50.0% expected")
    expect(page.locator("table .badge")).to_have_text("higher")


def test_a_bandit_that_lowers_a_metric_shows_its_gain_as_fewer(server, visit):
    trial = Trial(server, policy={"type": "thompson"}, metrics=[{"key": "cancel", "goal": "decrease"}])

    def gained():
        """Workers hear of new weights a moment after the status has them, so go on until they show."""
        subjects = people(100)
        served = zip(subjects, trial.variants(subjects), strict=True)
        trial.track_all([one for one, got in served if got == "control"])
        return trial.status()["bandit"]["gain"] > 50

    wait_for(gained)
    page = visit(server, f"experiments/{trial.key}")
    expect(page.locator(".figure", has_text="Against an equal split")).to_contain_text(
        re.compile(r"fewer\s*cancel, -")
    )
