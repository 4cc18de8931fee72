import pytest

from allocator.policies.epochs import epoch_due
from tests.results.builders import DAY, experiment, rates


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
