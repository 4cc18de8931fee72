from dataclasses import replace

import numpy as np
import pytest

from allocator.policies import epochs as module
from allocator.policies.epochs import epoch_due, half_life_in_force
from tests.support.builders import DAY, experiment, rates


@pytest.mark.parametrize(
    ("before", "new", "age", "half_life", "due"),
    [
        (0, 99, 60, None, False),
        (0, 100, 0, None, True),
        (10_000, 999, 3600, None, False),
        (10_000, 1000, 1, None, True),
        (10_000, 1, DAY, None, True),
        (10_000, 0, 9 * DAY, None, False),
        (1e6, 100, 900, "PT1H", True),
        (1e6, 100, 899, "PT1H", False),
        (1e6, 99, 7200, "PT1H", False),
    ],
)
def test_when_an_epoch_is_due(before, new, age, half_life, due):
    definition = experiment(policy={"type": "thompson", "half_life": half_life})
    counts = rates([[before, 0], [0, new]], m=[[0, 0]] * 2)
    assert epoch_due(definition, counts, 1, DAY, DAY + age) is due


def test_an_open_epoch_without_a_row_is_not_due():
    assert not epoch_due(experiment(), rates([500, 500], m=[0, 0]), 1, 0, 9 * DAY)


@pytest.mark.parametrize(
    ("before", "new", "due"), [(11_000, 99, False), (11_000, 100, True), (11_500, 100, False)]
)
def test_epochs_are_a_hundredth_of_a_plan_while_its_boundary_lasts(before, new, due):
    counts = rates([[before, 0], [0, new]], m=[[0, 0]] * 2)
    assert epoch_due(experiment(analysis={"planned_subjects": 10_000}), counts, 1, 0, 1) is due


def by_value(variants, groups, subjects):
    """One epoch of a bandit with `by`, with so many subjects in each group."""
    table = np.zeros((groups, variants))
    table[:, 0] = subjects
    counts = rates(table, np.ones_like(table), m=0 * table)
    return replace(
        counts, epochs=replace(counts.epochs, number=np.zeros(groups, int), group=np.arange(groups))
    )


@pytest.mark.parametrize(("variants", "subjects", "due"), [(4, 5, True), (100, 99, False), (100, 100, True)])
def test_an_epoch_has_a_subject_for_each_variant_and_group(variants, subjects, due):
    definition = experiment(variants, segments=["a"], policy={"type": "thompson", "by": "a"})
    assert epoch_due(definition, by_value(variants, 21, subjects), 0, 0, 1) is due


def a_life(definition, hours, subjects_an_hour):
    """The hours at which epochs opened, and the counts at the end. Every subject converts."""
    opened, table = [0], np.zeros((1, len(definition.variants)))
    for hour in range(1, hours):
        table[-1] += subjects_an_hour / table.shape[1]
        counts = rates(table, m=table)
        starts = np.array(opened) * 3600.0
        ends = np.append(starts[1:], hour * 3600)
        counts = replace(counts, epochs=replace(counts.epochs, opened=starts, last_enrolment=ends))
        if epoch_due(definition, counts, len(opened) - 1, starts[-1], hour * 3600):
            opened.append(hour)
            table = np.vstack([table, 0 * table[0]])
    return opened, counts


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(module, "ROOM", module.ROOM / 400)
    monkeypatch.setattr(module, "DOUBLING", module.DOUBLING / 400)


@pytest.mark.usefixtures("little_room")
def test_once_the_room_is_full_ten_times_the_age_adds_few_epochs():
    definition = experiment(10, policy={"type": "thompson", "half_life": "PT4H"})
    opened, _ = a_life(definition, 3000, 1000)
    assert opened[:50] == list(range(50))
    assert len(opened) < 1.4 * sum(hour < 300 for hour in opened)
    assert opened[-1] > 2000  # and it goes on learning


@pytest.mark.usefixtures("little_room")
def test_a_bandit_remembers_its_last_epochs_however_long_they_have_become():
    definition = experiment(10, policy={"type": "thompson", "half_life": "PT4H"})
    _, young = a_life(definition, 40, 1000)
    assert half_life_in_force(definition, young, 40 * 3600) == 4 * 3600
    opened, old = a_life(definition, 1000, 1000)
    assert half_life_in_force(definition, old, 1000 * 3600) > 3 * (opened[-1] - opened[-2]) * 3600
