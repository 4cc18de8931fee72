"""A seeded part of `python -m loadtest proof`, and checks that it measures what the server would say."""

import numpy as np
import pytest

from allocator.offline.simulation.world import World
from allocator.present.status import status
from loadtest.proof import alarms, cases, errors, main, one_look, outcomes, regret, speed, verdicts
from loadtest.proof.cases import case
from loadtest.proof.peeking import Look, looks
from loadtest.proof.study import Case, Settings, exceeds, experiment

SEGMENTED = {"mean": [[0.1], [0.3]], "mix": (0.6, 0.4)}
SMALL = {"daily_subjects": 1000, "days": 4}


def names(one):
    return one.name


@pytest.mark.parametrize(
    "tested",
    [
        case("delay", "epsilon_greedy", cases.FOUR, lift=1, delayed=0.7, **SMALL),
        case("planned", lift=1, analysis={"planned_subjects": 4000, "sides": 1}, **SMALL),
        case("", "top_two", metric="ratio", lift=1, **SMALL),
        case("", "thompson", metric="CUPED, 40% missing", lift=0.5, **SMALL),
        case("segments", "thompson", lift=1, **SEGMENTED, **SMALL),
        case("by", {"type": "thompson", "by": "segment"}, lift=1, **SEGMENTED, **SMALL),
    ],
    ids=names,
)
def test_reading_all_runs_at_once_gives_each_run_its_status(tested):
    (batch,) = tested._replace(runs=2).batches(Settings())
    *_, look = looks(batch, an_epoch=1)
    for run in range(2):
        counts = batch.counts(run)
        shown = status(tested.experiment, counts, batch.run_state(run, batch.now))
        views = [(look, [shown])] + [(Look(batch, look.labels, True), shown.segments)] * bool(shown.segments)
        for view, parts in views:
            theirs = [
                [one.sequential.difference_interval for one in part.metrics[0].comparisons] for part in parts
            ]
            assert np.moveaxis(view.reading.difference_interval[:, run], 0, -1) == pytest.approx(
                np.array(theirs)
            )


@pytest.mark.parametrize(
    ("outcome", "mean"),
    [
        (outcomes.revenue(1.2), 0.05),
        (outcomes.visits, 0.8),
        (outcomes.partly_known, 10),
        (outcomes.converts_again, 0.05),
    ],
)
def test_outcomes_have_the_mean_that_they_are_asked_for(outcome, mean):
    cells = outcome(np.random.default_rng(1), np.array([0, 200_000]), np.array([mean, mean])).outcome
    assert cells.total[0] == 0
    assert cells.mean[1] == pytest.approx(mean, abs=3 * np.sqrt(cells.variance[1] / 200_000))


@pytest.mark.parametrize(
    "tested",
    [
        case("5%", runs=400),
        case("0.2%, split 99/1", weights=(99, 1), mean=0.002, runs=400),
        case("one lucky subject", weights=(99, 1), analysis={"mde": 1}, runs=400, **SMALL),
        case("planned", analysis={"planned_subjects": 3000}, runs=400, **SMALL),
        case("split 90/10", weights=(90, 10), metric="revenue", runs=200),
        case("", metric="ratio", runs=200),
        case("rate triples", "thompson", mean=0.2, drift=2, runs=40, **SMALL),
        case("delayed", "epsilon_greedy", mean=0.3, delayed=0.9, runs=40, **SMALL),
    ],
    ids=names,
)
def test_peeking_fools_a_z_test_but_not_ours(tested):
    ((ours, naive),) = errors.alarmed(tested, Settings()).values()
    assert not exceeds(ours, 0.05)
    assert exceeds(naive, 0.1)


@pytest.mark.parametrize(
    "tested",
    [
        case("balanced", lift=0.2, runs=200),
        case("few failures in a small control", weights=(1, 99), mean=0.9, lift=0.1, runs=200),
        case("a small variant varies more", weights=(99, 1), lift=2, analysis={"mde": 1}, runs=200),
        case("doubled", metric="very skewed revenue", lift=1, analysis=cases.COARSE, runs=200, **SMALL),
        case("trebled", weights=(9, 1), metric="count", lift=2, analysis=cases.COARSE, runs=200, **SMALL),
        case("trebled", metric="ratio", lift=2, analysis=cases.COARSE, runs=200, **SMALL),
    ],
    ids=names,
)
def test_intervals_hold_the_truth_at_every_look(tested):
    assert errors.uncovered(tested, Settings()).mean(axis=1).max() <= 0.05


def test_that_check_notices_a_truth_that_is_left_out():
    tested = case("", lift=0.2)
    doubled = World(tested.world.means, outcome=lambda rng, n, p: World.outcome(rng, n, p * [1, 2]))
    assert errors.uncovered(tested._replace(world=doubled, runs=5), Settings()).all()


def test_intervals_for_one_look_hold_on_very_skewed_revenue():
    missed = one_look.missed(one_look.SHOPS["very skewed revenue, 400 each"], 40, np.random.default_rng(1))
    assert not any(exceeds(one, 0.05) for one in missed)


def test_a_lift_below_the_default_mde_is_seldom_given_up():
    default, stated = (
        verdicts.decided(tested._replace(runs=60), Settings())
        for lift, tested in verdicts.futility_trials()
        if lift == 0.04
    )
    assert not exceeds(default.kept, verdicts.MOST_GIVEN_UP)
    assert exceeds(stated.kept, verdicts.MOST_GIVEN_UP)


def test_metrics_without_an_effect_seldom_hold_up_a_winner():
    alone = verdicts.lifted_trials()[2]._replace(runs=40)
    without, beside = (
        verdicts.decided(one, Settings()).shipped for one in (alone, verdicts.beside(alone, 4))
    )
    assert without.mean() > 0.6
    assert (without | ~beside).all()
    assert not exceeds(without & ~beside, verdicts.MOST_POWER_LOST)


def test_the_sample_ratio_alarm_rings_only_when_subjects_are_lost():
    rng = np.random.default_rng(1)
    assert not exceeds(alarms.rang("fixed", (9, 1), 0, 1000, rng)[0], 0.001)
    assert alarms.rang("fixed", (1, 1), 0.1, 20, rng)[0].all()


def test_thompson_sampling_loses_little():
    world, most = regret.DELAYS["70% delayed"]
    lost = regret.losses(Case("", experiment([1] * 4, "thompson"), world, 30), Settings())
    assert np.median(lost) < most


@pytest.mark.parametrize("mode", ["sequential", "planned"])
@pytest.mark.parametrize("name", ["5%, lift of 10%, one-sided", "30%, lift of 10%, 4 variants"])
def test_a_plan_has_the_power_that_it_promises(name, mode):
    _, first = speed.power_as_planned(name, mode, Settings(effort=0.25))
    assert np.isfinite(first).mean() == pytest.approx(0.8, abs=0.04)


def test_the_command_prints_a_table_in_which_a_covariate_halves_the_subjects(capsys):
    assert main(["--only", "cuped", "--effort", "5"]) == 0
    ratio = capsys.readouterr().out.split("|")[-2].split()[0]
    assert float(ratio) == pytest.approx(0.51, abs=0.08)
