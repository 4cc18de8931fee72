from typing import get_args

from allocator.metrics.kinds import ESTIMATORS
from allocator.model.metric import KINDS, MetricType


def test_every_type_has_a_kind_and_every_kind_an_estimator():
    assert {name for name, model in KINDS if model == "normal"} == set(get_args(MetricType))
    assert {type(kind) for kind in KINDS.values()} == set(ESTIMATORS)
