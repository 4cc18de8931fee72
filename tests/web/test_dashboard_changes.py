"""Changing an experiment from the dashboard: what it measures, what it leaves out, and what it serves."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, new_page  # noqa: F401
from tests.support.dashboard import error_at, field, press, subjects_shown, visit  # noqa: F401
from tests.support.recounted import RecountedTrial
from tests.support.trial import Trial, ok, people

pytestmark = pytest.mark.extra

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 740}


def definition(trial):
    return ok(trial.server.admin.get(trial.path))


def confirm(page, label, saying):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(saying)
    dialog.get_by_role("button", name=label, exact=True).click()
    expect(dialog).to_be_hidden()


def fill_condition(within, name, test, value):
    condition = within.locator(".condition").last
    condition.locator("input").first.fill(name)
    condition.get_by_label("Test").first.select_option(test)
    condition.get_by_label("Value").fill(value)


def suggested(control):
    control.focus()
    return control.locator("xpath=../datalist/option")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_forgotten_metric_is_built_from_what_was_seen(journalled, visit):
    trial, subjects = RecountedTrial(journalled, segments=["device"]), people(40)
    trial.assign_all(subjects)
    trial.send("load", subjects[:30], value=2, properties={"page": MARKUP})
    trial.send("load", subjects[30:], value=9, properties={"page": "home"})
    page = visit(journalled, f"experiments/{trial.key}/edit", viewport=PHONE)
    expect(field(page, "segments[0].key")).to_be_disabled()
    press(page, "Add a metric")
    metric = page.locator('[data-path="metrics[1]"]')
    field(page, "metrics[1].key").fill("slow")
    field(page, "metrics[1].type").select_option("Percentile of values")
    field(page, "metrics[1].quantile").fill("95")
    expect(
        suggested(field(page, "metrics[1].event")).and_(page.locator(f'[value="{trial.named("load")}"]'))
    ).to_be_attached()
    field(page, "metrics[1].event").fill(trial.named("load"))
    metric.get_by_text("Filters and more options").click()
    expect(metric.get_by_label("Prior")).to_have_count(0)
    metric.get_by_role("button", name="Add a condition").click()
    expect(suggested(metric.get_by_label("Property"))).to_have_attribute("value", "page")
    fill_condition(metric, "page", "contains", "onerror")
    expect(suggested(metric.get_by_label("Value", exact=True)).first).to_have_attribute("value", MARKUP)
    page.get_by_label("New or returning").check()
    assert fits(page)
    press(page, "Save changes")

    press(page, "slow")
    expect(page.locator(".results")).to_contain_text("for the subjects enrolled from")
    saved = definition(trial)
    assert (saved["metrics"][1]["quantile"], saved["segments"]) == (0.95, ["device", "new_or_returning"])
    assert saved["metrics"][1]["where"] == {"attribute": "page", "contains": "onerror"}
    assert sum(one["total"] for one in trial.recounted()["metrics"][1]["variants"]) == 30

    page.get_by_role("link", name="Edit").click()
    field(page, "metrics[0].after").evaluate("input => (input.closest('details').open = true)")
    field(page, "metrics[0].after").fill("slow")
    field(page, "metrics[0].window_start").fill("1")
    field(page, "metrics[0].scope").select_option("Only those that name this experiment")
    field(page, "metrics[1].type").select_option("Mean of values")
    press(page, "Save changes")
    confirm(page, "Save", "nothing ships by itself")
    expect(page.locator(".notices")).to_contain_text("The rules have changed")
    buy, slow = definition(trial)["metrics"]
    assert (buy["after"], buy["window_start"], buy["scope"]) == ("slow", "P1D", "experiment")
    assert (slow["type"], "quantile" in slow, slow["where"]["contains"]) == ("mean", False, "onerror")


def test_saving_keeps_every_field_that_was_left_alone(journalled, visit):
    rule = {
        "all": [
            {"attribute": "age", "gte": 18, "lt": 65.5},
            {"not": {"not": {"any": [{"attribute": "id", "in": [2**63 - 1, True, " a\nb"]}]}}},
            {"attribute": "plan", "equals": ""},
        ]
    }
    trial = RecountedTrial(
        journalled,
        variants=[
            {"key": "a", "payload": " two\nlines "},
            {"key": "b", "payload": False},
            {"key": "c", "payload": 0.1 + 0.2},
        ],
        metrics=[
            {"key": "buy", "where": rule, "window_start": "PT90M", "prior": {"alpha": 2, "beta": 30}},
            {"key": "load", "type": "quantile", "quantile": 0.999, "after": "buy", "scope": "experiment"},
        ],
        targeting=rule,
        segments=[{"key": "device"}, "new_or_returning"],
        analysis={"lookback": "PT0S"},
        exclude=[{"subjects": ["staff"], "why": MARKUP}, {"where": rule, "why": "b"}],
        ramp=[{"traffic": 0.123456789, "for": "P1W"}, {"traffic": 1}],
        starts_at="2040-01-05T06:00:00.123456+05:30",
        retire_after="P30D",
        auto_rollback=False,
    )
    before = definition(trial)
    page = visit(journalled, f"experiments/{trial.key}/edit", timezone_id="Asia/Tokyo")
    expect(field(page, "starts_at")).to_have_value("2040-01-05T09:30")
    field(page, "description").fill("Edited")
    page.locator('[data-path="targeting"]').get_by_label("Value", exact=True).first.fill("21")
    press(page, "Add a metric", "Remove metric 3", "Save changes")
    expect(page.locator(".summary")).to_contain_text("Edited")
    before["targeting"]["all"][0]["gte"] = 21
    assert definition(trial) == before | {"description": "Edited"}
    expect(page.locator(".exclusions")).to_contain_text(MARKUP)


def test_without_a_journal_the_form_says_why_not(server, visit):
    trial = Trial(server, segments=["device"])
    trial.assign_all(people(5))
    page = visit(server, f"experiments/{trial.key}")
    expect(page.locator(".exclusions")).to_contain_text("needs a journal")
    page.get_by_role("link", name="Edit").click()
    expect(page.locator('[data-path="metrics"]')).to_contain_text(
        "no journal, so these metrics cannot change"
    )
    for path in ("metrics[0].window", "segments[0].key", "new_or_returning", "analysis.lookback"):
        expect(field(page, path)).to_be_disabled()


def test_exclusions_say_what_they_took_and_events_whether_they_counted(journalled, visit):
    trial, subjects = RecountedTrial(journalled, segments=["app"]), people(30)
    trial.assign_all(subjects[:10], attributes={"app": "2.9"})
    trial.assign_all(subjects[10:], attributes={"app": "2.10"})
    page = visit(
        journalled,
        f"experiments/{trial.key}",
        expected="400|412",
        viewport=PHONE,
        timezone_id="Asia/Tokyo",
    )
    asked = []
    page.on("request", lambda sent: "/arrivals?" in sent.url and asked.append(sent.url))
    dialog, rows = page.get_by_role("dialog"), page.get_by_label("Exclusions").locator("li")

    def begin(form, why):
        press(page, "Exclude…")
        dialog.get_by_label("Leave out").select_option(form)
        dialog.get_by_label("Reason").fill(why)

    begin("People, by an attribute", "A crash")
    fill_condition(dialog, "app", "is a version before", "2.10")
    confirm(page, "Exclude", "counted again")
    expect(rows).to_contain_text(["Subjects where app is a version before 2.10A crash · took 10 subjects"])
    begin("People, by their ids", "Staff")
    dialog.get_by_label("Ids, one a line").fill("\n".join(subjects[8:13]))
    confirm(page, "Exclude", "put it back")
    expect(subjects_shown(page)).to_have_text("17")
    begin("A period", "An outage")
    dialog.get_by_label("From").fill("2020-01-02T09:00")
    dialog.get_by_label("Until").fill("2020-01-01T09:00")
    press(page, "Exclude")
    expect(dialog.get_by_role("alert")).to_contain_text("must end after it starts")
    dialog.get_by_label("Until").fill("2020-01-03T09:00")
    confirm(page, "Exclude", "")
    assert definition(trial)["exclude"][2]["from"] == "2020-01-02T00:00:00Z"
    rows.first.get_by_role("button").click()
    changed = definition(trial) | {"description": "A colleague's edit"}
    ok(journalled.admin.put(f"/v1/experiments/{trial.key}", json=changed))
    press(page, "Put back")
    expect(dialog.last).to_contain_text("Nothing was changed")
    assert definition(trial) == changed
    press(page, "Close")
    rows.first.get_by_role("button").click()
    confirm(page, "Put back", "app is a version before")
    expect(rows).to_contain_text(["Staff · took 5 subjects", "An outage · took 0 subjects"])

    trial.track_all([subjects[0], subjects[8], "a stranger"], properties={MARKUP: MARKUP})
    trial.send("other", subjects[:1])
    assert not asked
    page.get_by_text("Arriving events").click()
    events = page.get_by_label("Arriving events").locator("li")
    expect(events.first).to_contain_text("No metric here listens")
    page.get_by_label("Only events named").fill(trial.event)
    expect(events).to_contain_text(
        ["was not in the experiment", "Left out by", f"{MARKUP}: {MARKUP}buy counted"]
    )
    expect(events).to_have_count(3)
    assert fits(page)
    page.evaluate("scrollTo(0, 0)")
    page.wait_for_timeout(300)
    asked.clear()
    page.wait_for_timeout(2500)  # longer than its pause
    assert not asked


def test_the_alarm_about_a_source_has_a_button_that_excludes_it(journalled, visit):
    trial, made_up = RecountedTrial(journalled), people(500)
    for group in trial.enrol(people(1000)).values():
        trial.track_all(group[::10])
    for some in (made_up[at : at + 100] for at in range(0, 500, 100)):
        asked = [{"experiment": trial.key, "subject": one} for one in some]
        answers = zip(some, ok(journalled.anyone.post("/v1/assign/batch", json=asked)), strict=True)
        events = [{"subject": one, "event": trial.event} for one, got in answers if got["variant"] == "green"]
        ok(journalled.anyone.post("/v1/events", json=events))
    trial.decided("investigate")
    page = visit(journalled, f"experiments/{trial.key}")
    press(page, "Exclude it…")
    confirm(page, "Exclude", "counted again")
    expect(page.get_by_label("Exclusions")).to_contain_text("took 500 subjects")
    expect(subjects_shown(page)).to_have_text("1,000")
    expect(page.locator(".notices")).to_be_hidden()
    for link, name in (("enrolments", "enrolments.csv"), ("all events", "events.parquet")):
        press(page, "More")
        with page.expect_download() as download:
            page.get_by_role("link", name=f"Export {link}").click()
        assert (download.value.suggested_filename, download.value.failure()) == (name, None)


def test_variants_are_disabled_added_and_rewritten_and_a_restart_keeps_the_past(server, visit):
    odd = f"24/7 {MARKUP}"
    trial = Trial(
        server, variants=[{"key": "control", "weight": 50}, {"key": odd, "weight": 50, "payload": "Helo"}]
    )
    subjects = people(60)
    theirs = [one for one, got in zip(subjects, trial.variants(subjects), strict=True) if got == odd]
    page = visit(server, f"experiments/{trial.key}")

    def rewrite(payload, kind, saying):
        page.get_by_role("link", name="Edit").click()
        field(page, "variants[1].payload").fill(payload)
        press(page, "Save changes")
        page.get_by_label(kind).check()
        confirm(page, "Save", saying)
        expect(page.locator(".payload")).to_have_text(payload)  # the form writes after its dialog has closed
        assert trial.assign(theirs[0])["payload"] == payload
        return trial.status()["variants"][1].get("set_aside", 0)

    assert rewrite("Hello", "Cosmetic", "Kept the evidence") == 0
    assert rewrite("Goodbye", "A new treatment", "Began a new trial") == len(theirs)
    press(page, f"Disable {odd}")
    confirm(page, "Disable", f"Its {len(theirs)} subjects get control at once")
    assert trial.reasons(theirs) == {"disabled": len(theirs)}
    expect(page.locator(".serving")).to_contain_text("those of a disabled one get control")
    press(page, f"Enable {odd}")
    confirm(page, "Enable", "evidence starts again")
    assert set(trial.variants(theirs)) == {odd}

    page.get_by_role("link", name="Add or rewrite").click()
    press(page, "Add a variant")
    field(page, "variants[2].key").fill("late")
    field(page, "auto_stop").check()
    press(page, "Save changes")
    expect(page.get_by_role("dialog")).to_contain_text("can be disabled later, but not removed")
    confirm(page, "Save", "Added late")
    expect(page.locator(".serving")).to_contain_text("late")
    assert [one["weight"] for one in definition(trial)["variants"]] == [50, 50, 50]

    press(page, "More", "Restart…")
    page.get_by_role("link", name="Change its definition first").click()
    field(page, "variants[1].key").fill("renamed")
    press(page, "Restart…")
    confirm(page, "Restart", "drawn afresh")
    expect(subjects_shown(page)).to_have_text("0")
    page.get_by_label("Phase", exact=True).select_option("Phase 1")
    expect(page.locator(".results tbody th")).to_have_text(["control", odd, "late"])
    expect(subjects_shown(page)).to_have_text("60")
    expect(page.locator(".serving")).to_contain_text("serves nobody")
    expect(page.locator('[data-chart="posteriors"]')).to_be_attached()
    expect(page.get_by_role("link", name="Edit")).to_be_hidden()
    page.get_by_label("Phase", exact=True).select_option("Phase 2 (current)")
    expect(subjects_shown(page)).to_have_text("0")
    press(page, "More", "Restart…")
    confirm(page, "Restart", "cannot be undone")
    expect(page.get_by_label("Phase", exact=True)).to_have_value("Phase 3 (current)")


def test_from_a_draft_by_a_ramp_to_a_rollout_and_retirement(server, visit, key):
    page, path = visit(server, "new", timezone_id="UTC"), f"/v1/experiments/{key}"
    field(page, "key").fill(key)
    field(page, "metrics[0].key").fill("buy")
    field(page, "state").select_option("At a set time, hidden until then")
    field(page, "starts_at").fill("2020-01-05T06:00")
    page.get_by_label("Raise it by steps").check()
    field(page, "auto_rollback").select_option("Never")
    targeting = page.locator('[data-path="targeting"]')
    targeting.get_by_role("button", name="Add a condition").click()
    fill_condition(targeting, "country", "is one of", "DE\nFR")
    targeting.get_by_role("button", name="Add a group").click()
    targeting.get_by_label("How the conditions combine").last.select_option("None of these holds")
    fill_condition(targeting, "email", "ends with", "@shop.test")
    press(page, "Create experiment")
    expect(error_at(page, "starts_at")).to_contain_text("or later")
    field(page, "starts_at").fill("2040-01-05T06:00")
    press(page, "Create experiment")
    confirm(page, "Schedule", "5% of visitors whose country is one of DE, FR and not (email ends with")
    served = page.locator(".serving")
    expect(served).to_contain_text("Nothing is served yet")
    created = ok(server.admin.get(path))
    assert (created["state"], created["starts_at"], created["auto_rollback"]) == (
        "draft",
        "2040-01-05T06:00:00Z",
        False,
    )
    assert created["targeting"] == {
        "all": [
            {"attribute": "country", "in": ["DE", "FR"]},
            {"not": {"attribute": "email", "suffix": "@shop.test"}},
        ]
    }

    press(page, "Start now…")
    confirm(page, "Start", "cannot be a draft again")
    expect(served).to_contain_text("5% of targeted visitors are split")
    expect(served).to_contain_text("step 1 of 3. It rises to 25%")
    press(page, "Traffic…")
    page.get_by_label("Percent of eligible visitors").fill("40")
    confirm(page, "Set traffic", "ends the ramp")
    expect(served).to_contain_text("40% of targeted")
    expect(page.get_by_label("Ramp")).to_be_hidden()

    press(page, "More", "Stop and ship…")
    page.get_by_label("Variant to serve").select_option("treatment")
    page.get_by_label("Percent who get it").fill("10")
    confirm(page, "Stop and ship", "final")
    expect(served).to_contain_text("10% of targeted visitors get treatment, and the others get control")
    page.locator("a.back").click()
    page.get_by_label("Search experiments").fill(key)
    expect(page.locator("tr", has_text=key)).to_contain_text("10% of targeted visitors get treatment")
    page.get_by_role("link", name=key).click()
    press(page, "Rollout…")
    page.get_by_label("Percent of eligible visitors").fill("100")
    confirm(page, "Roll out", "The others get control")
    expect(served).to_contain_text("Targeted visitors get treatment")
    press(page, "More", "Archive…")
    confirm(page, "Archive", "for good")
    press(page, "More", "Retire…")
    confirm(page, "Retire", "still gets treatment")
    expect(served).to_contain_text("retired")
    press(page, "More", "Reinstate…")
    confirm(page, "Reinstate", "bulk answer")
    expect(served).not_to_contain_text("retired")
