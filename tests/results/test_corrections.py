import numpy as np
import pytest

from allocator.model.experiment import Analysis, Experiment, Variant
from allocator.model.metric import Metric
from allocator.results import corrections

EXPERIMENT = Experiment(
    variants=[Variant(key) for key in "abcde"],
    metrics=[
        Metric("primary"),
        *(Metric(key) for key in ("second", "third", "fourth")),
        Metric("aside", goal="none"),
        *(Metric(key, goal="decrease", guardrail=True) for key in ("errors", "refunds")),
    ],
    analysis=Analysis(sides=1, planned_subjects=1000),
)


def design(key, baseline=0, variant=1):
    return corrections.design(
        EXPERIMENT, EXPERIMENT.metric(key), 500, np.array([baseline]), np.array([variant])
    )


@pytest.mark.parametrize(("pair", "family"), [((0, 3), 4), ((3, 0), 4), ((2, 3), 10)])
def test_a_pair_asked_for_alone_keeps_its_family(pair, family):
    assert design("primary", *pair).comparisons == family
    assert design("errors", *pair).comparisons == 2 * family


@pytest.mark.parametrize(("key", "family"), [("primary", 4), ("second", 12), ("errors", 8)])
def test_harm_is_tested_on_both_sides_without_a_plan(key, family):
    found = corrections.harm_design(EXPERIMENT, EXPERIMENT.metric(key), design(key))
    assert (found.comparisons, found.direction, found.progress) == (family, 0, None)


def test_segments_share_alpha_and_have_no_plan():
    found = corrections.segment_design(design("primary"), 7)
    assert (found.comparisons, found.direction, found.progress) == (28, 1, None)
