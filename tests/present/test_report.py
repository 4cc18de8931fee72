import re
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportions_ztest

import allocator
from allocator.model.errors import Invalid
from allocator.model.history import Focus
from allocator.present.report import pairs
from allocator.present.report.page import report
from allocator.results.evidence import Evidence
from tests.support.browser import browser, new_page, page  # noqa: F401
from tests.support.exported import varied, visit
from tests.support.server import ALLOCATOR
from tests.support.trial import Trial, ok, refused

KEYS = ["control", "</script><b id=made>$x$", "<!--<script> %{y} &amp;"]


def text_of(html):
    return unescape(re.sub("<[^>]*>", " ", html[html.index("<main") : html.index("</main>")]))


@pytest.fixture(scope="module")
def trial(server):
    trial = varied(server, KEYS, description="<img src=x> & so on")
    visit(trial, 600)
    ok(trial.put(variants=[{"key": key, "weight": 1 + at} for at, key in enumerate(KEYS)]))
    visit(trial, 600, seed=1)
    return trial


@pytest.fixture(scope="module")
def saved(trial, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    subprocess.run([*ALLOCATOR, "report", trial.key], env=trial.server.env, cwd=folder, check=True)
    return folder / f"{trial.key}.html"


def test_a_live_report_has_the_figures_of_the_status_for_every_pair(trial, saved):
    status = ok(trial.server.admin.get(f"{trial.path}/status?compare=all"))
    html = saved.read_text()
    panels = html[: html.index("</main>")].split('<div class="readings"')[1:]
    comparisons = [one for metric in status["metrics"] for one in metric["comparisons"]]
    assert len(panels) == len(comparisons) == 12
    for panel, one in zip(panels, comparisons, strict=True):
        assert f"<strong>{one['lift']:+.1%}</strong>" in panel
        assert f"<dd>{one['sequential']['p_value']:.3f}</dd>" in panel
        assert f"<strong>{one['bayesian']['probability_better']:.1%}</strong>" in panel
    text = text_of(html)
    assert all(words in text for words in ("exploratory", "Health", "<img src=x> & so on", *KEYS))
    assert "Fixed horizon" not in text


def test_an_experiment_without_subjects_has_a_report_to_its_end(server):
    trial = Trial(server, policy={"type": "thompson"})
    assert "No subjects have been enrolled" in text_of(server.admin.get(f"{trial.path}/report").text)
    refused(server.admin.get(f"{trial.path}/report?variant=blue"), 400, "blue")
    assert server.backend.get(f"{trial.path}/report").status_code == 403
    trial.do("stop")
    trial.do("archive")
    assert "Archived" in text_of(server.admin.get(f"{trial.path}/report").text)


def test_the_report_of_a_file_adds_the_fixed_horizon_test(tmp_path):
    totals = pd.DataFrame({"arm": ["control", "new"], "n": [23739, 22588], "sold": [200, 182]})
    options = {"variant": "arm", "metric": "sold", "trials": "n", "resamples": 99}
    allocator.analyze(totals, html=tmp_path / "out.html", **options)
    text = text_of((tmp_path / "out.html").read_text())
    _, p_value = proportions_ztest(totals.sold, totals.n)
    assert re.search(f"Fixed horizon.*{p_value:.3g} +p-value", text)
    assert "1970" not in text
    with pytest.raises(Invalid, match=r"ends in \.html"):
        allocator.analyze(totals, html=tmp_path / "data.csv", **options)


def test_past_its_limit_a_report_keeps_the_best_and_the_pair_asked_for(monkeypatch):
    monkeypatch.setattr(pairs, "MOST_VIEWS", 3)
    keys = ["control", *(f"v{at:02}" for at in range(1, 12))]
    totals = pd.DataFrame({"arm": keys, "n": 1000, "sold": 100 + 2 * np.arange(12)})
    found = allocator.analyze(totals, variant="arm", metric="sold", trials="n", resamples=99)
    evidence = Evidence(found.study.experiment, found.study.counts, found.study.run_state)
    html = report(evidence, found, Focus(baseline="v05", variant="v02"))
    assert re.findall('data-label="(.*? against .*?)"', html) == [
        *(f"v{at:02} against control" for at in (9, 10, 11)),
        "v02 against v05",
    ]
    assert "<option>v11 against control</option>" in report(evidence, found, Focus())
    assert "holds 4 of the 66 comparisons" in html
    assert f"<strong>{104 / 110 - 1:+.1%}</strong>" in html


@pytest.mark.extra
@pytest.mark.parametrize("width", [1200, 360])
def test_it_works_in_a_browser_with_no_request(saved, new_page, width):
    page, complaints, requests = new_page(viewport={"width": width, "height": 800}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(saved.as_uri())
    page.wait_for_selector(".chart:last-child .main-svg")
    assert page.locator(".chart").count() == 6

    page.select_option("#metric", label="revenue")
    page.select_option("#pair", label=f"{KEYS[2]} against {KEYS[1]}")
    assert f"chance that {KEYS[2]} is better" in page.locator(".readings:visible").inner_text()
    assert "revenue" in page.locator(".readings:visible").inner_text()
    assert f"{KEYS[2]} against {KEYS[1]}: median" in page.locator(".charts").inner_text()
    assert page.locator(".chart .scatterlayer .js-line").count() >= 6
    assert page.locator("#made, main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert (complaints, requests) == ([], [saved.as_uri()])


@pytest.mark.extra
def test_the_days_of_a_log_are_drawn(tmp_path, page):
    user = np.arange(400).repeat(3)
    at = pd.Timestamp("2026-03-01") + pd.to_timedelta(user // 80 + np.tile([0, 1, 2], 400), "D")
    log = pd.DataFrame({"user": user, "arm": np.where(user % 2, "b", "control"), "at": at, "x": 1 + user % 7})
    roles = {"variant": "arm", "subject": "user", "time": "at", "window": "P3D"}
    allocator.analyze(log, metric="x:value", html=tmp_path / "report.html", **roles)
    page.goto((tmp_path / "report.html").as_uri())
    for title, days in (("Lift by day of enrolment", 5), ("Lift by days since enrolment", 3)):
        points = page.locator(".chart", has_text=title).locator(".scatterlayer .point")
        points.first.wait_for()
        assert points.count() == days
