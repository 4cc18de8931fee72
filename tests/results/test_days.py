"""The effect by day, its smoother, and when it is said to fade."""

from dataclasses import replace

import numpy as np
import pytest
from statsmodels.tsa.statespace.mlemodel import MLEModel

from allocator.counts.days import DAY, DayTally
from allocator.counts.events import Events
from allocator.counts.tally import SubjectRows, tally
from allocator.model.history import Focus, choose
from allocator.present.charts.figures import charts
from allocator.present.status import status
from allocator.results.days import days, fading
from allocator.results.evidence import Evidence
from allocator.stats.smoothing import smooth
from loadtest.proof.fading import COUNT, FADING, STEADY, Habit
from tests.support.builders import epochs, experiment, rates, run_state


def test_the_smoother_is_statsmodels_with_gaps_and_unequal_variances():
    rng = np.random.default_rng(1)
    estimate, variance = rng.normal(size=20).cumsum(), rng.uniform(0.5, 4, 20)
    estimate[[4, 5, 11]] = np.nan
    known = ~np.isnan(estimate)
    model = MLEModel(estimate, k_states=1, initialization="diffuse")
    model["design"] = model["transition"] = model["selection"] = [[1]]
    model["obs_cov"], model["state_cov"] = variance[None, None], [[0.25 * np.median(variance[known])]]
    theirs = model.ssm.smooth()
    mean, spread = smooth(np.arange(20.0), estimate, variance, np.array([0.5]))
    assert mean[known] == pytest.approx(theirs.smoothed_state[0, known])
    assert spread[known] == pytest.approx(theirs.smoothed_state_cov[0, 0, known])


@pytest.mark.parametrize("truth", [np.zeros(30), 8 * 0.8 ** np.arange(30.0)], ids=["flat", "fading"])
def test_the_smoother_is_nearer_the_truth_than_the_days_and_its_band_holds(truth):
    noisy = truth + np.random.default_rng(2).normal(size=(100, 30))
    mean, spread = np.array([smooth(np.arange(30.0), one, np.ones(30)) for one in noisy]).swapaxes(0, 1)
    assert np.mean((mean - truth) ** 2) < 0.4
    assert np.mean((mean - truth) ** 2 < 1.96**2 * spread) > 0.92


def small(metric, trials=None):
    """Four subjects on each of two days, and it is now the middle of the fourth."""
    definition = experiment(2, [{"key": "m", "window": "P3D", **metric}])
    row, variant = np.arange(8) // 4, np.arange(8) % 2
    subject = np.array([0, 1, 1, 3, 4, 5, 0, 1, 7, 4])
    value = np.array([1.0, 2, 4, 9, 3, 6, 5, 20, 7, 8])
    events = Events(subject, value, DAY * np.array([0, 0, 0.5, 0, 0, 0, 1.5, 3, 1.2, 2.1]))
    rows = SubjectRows(
        row, variant, {"m": events.totals(8)}, enrolled=(row + 0.25) * DAY, events={"m": events}
    )
    table = epochs([[1, 1]] * 2)
    cells = DayTally(definition, table, rows, 3.5 * DAY, {}, trials or {}).cells(
        definition.metrics[0], 3 * DAY, lambda _: events
    )
    counts = replace(tally(definition, table, rows), days={"m": cells})
    return days(Evidence(definition, counts, run_state(definition, 3.5 * DAY)), choose(definition, Focus()))


@pytest.mark.parametrize(
    ("metric", "by_enrolment", "since"),
    [
        ({"type": "value"}, [(35 - 6) / 2, (13 - 11) / 2], [(21 - 4) / 4, (7 - 5) / 4, 20 / 2]),
        ({"type": "mean"}, [35 / 4 - 3, 6.5 - 5.5], [21 / 4 - 2, 7 - 5, None]),
        ({"type": "quantile", "quantile": 0.5}, [4 - 1, 6 - 3], [4 - 1, 7 - 5, None]),
    ],
)
def test_each_day_has_its_own_subjects_and_events(metric, by_enrolment, since):
    found = small(metric)
    assert [(one.day, one.date, one.subjects, one.closed) for one in found.by_enrolment] == [
        (0, "1970-01-01", 4, True),
        (1, "1970-01-02", 4, False),
    ]
    assert [(one.day, one.subjects) for one in found.since_enrolment] == [(0, 8), (1, 8), (2, 4)]
    assert [one.difference for one in found.by_enrolment] == pytest.approx(by_enrolment)
    assert [one.difference for one in found.since_enrolment] == pytest.approx(since)


def test_the_subjects_of_an_earlier_trial_are_left_out():
    found = small({"type": "value"}, {"v1": [0, 1]})
    assert [(one.subjects, one.difference) for one in found.by_enrolment] == [(2, None), (4, 1)]


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_effect_is_not_said_to_fade_however_clear_the_data(name):
    case = replace(STEADY[name], daily_subjects=10_000, days=12)
    assert not case.said(np.random.default_rng(3), step=4)


def test_an_effect_that_grows_is_not_said_to_fade():
    assert not Habit(lambda day, age: day / 28, events=1).said(np.random.default_rng(4), step=24)
    assert not Habit(lambda day, age: age / 8, COUNT, events=1).said(np.random.default_rng(4), step=24)


@pytest.mark.parametrize(
    ("case", "by", "words"),
    [
        (next(iter(FADING.values())), "by_enrolment", "among the first subjects"),
        (Habit(lambda day, age: -0.5 * 0.5**age, COUNT, events=1), "since_enrolment", "of enrolment, and"),
    ],
)
def test_a_fading_effect_is_said_in_the_status_and_drawn(case, by, words):
    evidence = case.draw(np.random.default_rng(5))(28)
    (found,) = fading(evidence)
    assert (found.variant, found.by) == ("b", by)
    assert abs(found.late_lift) < abs(found.early_lift) / 2
    definition, state = evidence.experiment, run_state(evidence.experiment, evidence.run_state.now)
    counts = replace(rates([1000, 1000], m=[100, 120]), days=evidence.counts.days)
    (sentence,) = status(definition, counts, state).health.warnings
    assert sentence.startswith("The effect of b on m is fading")
    assert words in sentence
    assert len(charts(definition, counts, state)[by].figure["data"][1]["y"]) >= 7
