"""`analyze` with means and quantiles of events, and by day."""

import numpy as np
import pandas as pd
import pytest

from allocator import analyze
from allocator.cli.main import main

P95 = "load:quantile,quantile=0.95,goal=decrease"


@pytest.fixture(scope="module")
def log():
    """2,000 subjects in ten days, each with four loads in three days. The variant's take twice as long."""
    rng, user = np.random.default_rng(1), np.arange(2000).repeat(4)
    days = user / 200 + np.tile([0, 0.5, 1.5, 2.5], 2000)
    return pd.DataFrame(
        {
            "user": user,
            "arm": np.where(user % 2, "slow", "control"),
            "at": pd.Timestamp("2026-03-01") + pd.to_timedelta((days * 86_400).round(), "s"),
            "event": "load",
            "load": (rng.lognormal(0, 0.3, 2000)[user] * rng.lognormal(0, 0.3, 8000) * (1 + user % 2)).round(
                1
            ),
            "device": np.where(user % 3, "phone", "desk"),
        }
    )


@pytest.mark.parametrize("shape", [{}, {"event": "event", "value": "load"}], ids=["column", "log"])
def test_a_mean_and_a_quantile_are_of_the_rows_values(log, shape):
    log = log.assign(load=log.load.mask(log.index == 0).mask(log.index == 1, 0))
    metrics = [P95, "load:mean"]
    found = analyze(
        log, variant="arm", subject="user", metric=metrics, segment="device", factor="device", **shape
    )
    by_arm = log.dropna().groupby("arm").load
    exact = by_arm.agg(lambda values: np.quantile(values, 0.95, method="inverted_cdf"))
    assert [one.mean for one in found.metrics[0].variants] == exact.tolist()
    assert [one.mean for one in found.metrics[1].variants] == pytest.approx(by_arm.mean().tolist())
    assert found.metrics[0].variants[0].total == 3999
    assert (found.decision.action, found.decision.reason) == ("keep_control", "worse")
    for metric in found.metrics:
        low, high = metric.comparisons[0].lead.lift_interval
        assert 0.8 < low < 1 < high < 1.25
    assert not found.days


def test_a_table_with_dates_has_days_in_its_document_terminal_and_report(log, tmp_path, capsys):
    roles = {"variant": "arm", "subject": "user", "time": "at", "window": "P3D"}
    (found,) = analyze(log, metric=P95, **roles).days
    assert [one.date for one in found.by_enrolment] == [f"2026-03-{day:02}" for day in range(1, 11)]
    assert [one.closed for one in found.by_enrolment] == [True] * 9 + [False]
    assert [one.day for one in found.since_enrolment] == [0, 1, 2]
    assert [one.smoothed.lift for one in found.by_enrolment + found.since_enrolment] == pytest.approx(
        [1] * 13, abs=0.2
    )
    assert not found.fading

    log.to_csv(tmp_path / "log.csv", index=False)
    options = [f"--{name}={value}" for name, value in roles.items()]
    with pytest.raises(SystemExit) as ended:
        main(
            [
                "analyze",
                str(tmp_path / "log.csv"),
                *options,
                "--metric",
                P95,
                "--days",
                f"--html={tmp_path}/r.html",
            ]
        )
    assert not ended.value.code
    shown = capsys.readouterr().out
    assert "2026-03-10 (open)" in shown
    assert "p95" in shown
    assert "Lift by days since enrolment" in (tmp_path / "r.html").read_text()


def test_without_a_window_no_day_of_a_log_is_closed_but_every_day_of_a_table_of_subjects_is(log):
    roles = {"variant": "arm", "subject": "user", "time": "at", "metric": "load:value", "resamples": 99}
    assert not any(one.closed for one in analyze(log, **roles).days[0].by_enrolment)
    (final,) = analyze(log.drop_duplicates("user"), **roles).days
    assert all(one.closed for one in final.by_enrolment)
    assert not final.since_enrolment
    assert not analyze(log.assign(at=log.index), **roles).days


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"event": "event"}, "needs --value"),
        ({"trials": "user"}, "cannot go with --trials"),
        ({"pair": "user"}, "or --pair"),
        ({"covariate": "load=user"}, "a quantile metric takes no covariate"),
    ],
)
def test_what_a_quantile_cannot_go_with_is_named(log, options, cause):
    with pytest.raises(ValueError, match=cause):
        analyze(log, variant="arm", metric=P95, **options)
