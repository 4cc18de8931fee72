"""Actions in the dashboard do one thing, undo nobody's change, and are told in the log."""

import json
import re
from typing import get_args

import pytest
from playwright.sync_api import expect

from allocator.results.verdict import Investigate
from allocator.web.assets import FOLDER
from tests.support.browser import browser, new_page  # noqa: F401
from tests.support.dashboard import field, press, visit  # noqa: F401
from tests.support.receiver import receiving
from tests.support.repairs import document, given, log, variants
from tests.support.team import DASHBOARD, new_token
from tests.support.trial import Trial, ok, people

pytestmark = pytest.mark.extra

MARKUP = "<img src=x onerror=alert(1)>"


def test_an_action_does_one_thing_and_only_to_what_was_seen(server, visit, key):
    errors, subjects = {"key": "error", "event": key, "guardrail": True, "goal": "decrease"}, people(900)
    trial, colleague = Trial(server, metrics=[{"key": "buy"}, errors]), new_token(server, "editor")
    page = visit(server, f"experiments/{trial.key}", expected="412")
    dialog, resume = page.get_by_role("dialog"), page.get_by_role("button", name="Resume")

    # The second tap, and the held key, land on the button that has taken the first one's place.
    press(page, "Pause")
    resume.dispatch_event("click")
    expect(resume).to_be_enabled()
    resume.focus()
    page.keyboard.down("Enter")
    expect(page.get_by_role("button", name="Pause")).to_be_enabled()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")

    press(page, "Traffic…")
    ok(server.client(colleague["token"]).put(trial.path, json=document(trial) | {"traffic": 0.05}))
    expect(page.locator(".changes")).to_contain_text("Trafficfrom 100% to 5%")
    press(page, "Set traffic")
    expect(dialog).to_contain_text(f"Changed traffic to 5% (by {colleague['name']})")
    press(page, "Close")
    assert log(trial) == ["Created", "Paused", "Resumed", "Changed traffic to 5%"]

    ok(trial.put(traffic=1))
    expect(page.locator(".serving")).to_contain_text("All visitors")
    press(page, "More", "Stop and ship…")
    dialog.get_by_label("Variant to serve").select_option("green")
    trial.track_all(given(trial, subjects, "green")[::2] + subjects[::50], event=key)
    expect(page.locator(".verdict")).to_contain_text("harms a guardrail")
    press(page, "Stop and ship")
    expect(dialog).to_contain_text("The variant green harms the guardrail error")
    press(page, "Stop and ship")
    dialog.get_by_label("Serve it all the same").check()
    assert document(trial)["state"] == "running"
    press(page, "Stop and ship")
    expect(dialog).to_be_hidden()
    assert document(trial)["winner"] == "green"


def test_the_log_and_slack_have_pages_and_a_viewer_has_no_actions(server, visit):
    trial, deleted = Trial(server), Trial(server, variants=variants(control=None, green={"title": MARKUP}))
    ok(server.admin.delete(deleted.path))
    page = visit(server, "log", viewport={"width": 360, "height": 740})
    page.get_by_role("link", name=deleted.key).first.click()
    expect(page.locator(".changes li")).to_have_count(2)
    page.get_by_text("Its last definition").click()
    expect(page.locator(".changes li").first).to_contain_text(f"payload (title: “{MARKUP}”)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("link", name="Slack").click()
    with receiving() as (url, deliveries):
        press(page, "Set the webhook…")
        page.get_by_label("Webhook URL").fill(url)
        press(page, "Save", "Send a test message")
        expect(page.locator("#toast")).to_have_text("Delivered")
        press(page, "Turn off…", "Turn off")
        expect(page.get_by_text("Messages are off")).to_be_visible()
    assert "A test" in json.loads(deliveries[0][0])["text"]

    proof = {"token": new_token(server, "viewer")["token"]}
    page.request.post(f"{server.url}/session", data=proof, headers={"x-allocator-dashboard": "1"})
    page.goto(f"{server.url}/?anew#/experiments/{trial.key}")
    press(page, "More")
    expect(page.locator(".page-head .buttons :is(a, button)")).to_have_text(["More", "Download the report"])
    expect(page.locator(":is(.serving, .exclusions) :is(button, .button)")).to_have_count(0)


def harmful_trial(server, key):
    errors, subjects = {"key": "error", "event": key, "guardrail": True, "goal": "decrease"}, people(900)
    trial = Trial(server, metrics=[{"key": "buy"}, errors])
    trial.track_all(given(trial, subjects, "green")[::2] + subjects[::50], event=key)
    return trial


def test_an_investigation_leads_to_its_evidence_and_its_repair(server, visit, key):
    trial = harmful_trial(server, key)
    page = visit(server, "")
    page.route("**/stream?*", lambda route: None)
    page.goto(f"{server.url}/#/experiments/{trial.key}")
    press(page, "See the evidence")
    page.unroute("**/stream?*")  # The charts come only now, above the evidence.
    expect(page.locator('[data-chart="posteriors"]')).to_be_attached()
    expect(page.get_by_role("heading", name="Guardrails")).to_be_in_viewport()
    press(page, "Disable it…", "Disable")
    expect(page.locator(".next-step")).to_have_count(0)
    assert [one["disabled"] for one in trial.status()["variants"] if one["key"] == "green"] == [True]


def test_an_investigation_after_the_stop_offers_an_editor_to_roll_back(server, visit, key):
    trial = harmful_trial(server, key)
    trial.do("stop", winner="green")
    viewer = visit(server)
    proof = {"token": new_token(server, "viewer")["token"]}
    viewer.request.post(f"{server.url}/session", data=proof, headers=DASHBOARD)
    viewer.goto(f"{server.url}/#/experiments/{trial.key}")
    expect(viewer.locator(".next-step")).to_contain_text("for an editor. If this speaks against green")
    expect(viewer.locator(".next-step button")).to_have_text(["See the evidence"])

    page = visit(server, f"experiments/{trial.key}")
    press(page, "Roll back…", "Serve it")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert log(trial)[-1] == "Rolled back from green to control"


def test_a_trade_off_leads_to_the_metric_that_is_worse(server, visit, key):
    errors = {"key": "error", "event": key, "goal": "decrease"}
    trial = Trial(server, metrics=[{"key": "buy", "window": "PT6S"}, errors], analysis={"grace": "PT0S"})
    subjects = people(900)
    active = given(trial, subjects, "green")[::2] + subjects[::20]
    trial.track_all(active)
    trial.track_all(active, event=key)
    page = visit(server, f"experiments/{trial.key}")
    press(page, "See the evidence")
    expect(page.locator(".results h2")).to_have_text("error")
    page.get_by_role("link", name="Change the goal").click()
    expect(field(page, "metrics[0].key")).to_be_in_viewport()


def test_every_reason_to_investigate_has_a_next_step():
    steps = re.findall(r"^  (\w+): \{$", (FOLDER / "next-step.js").read_text(), re.MULTILINE)
    assert set(steps) == set(get_args(Investigate))
