"""The form offers a kind of metric exactly the fields that the server accepts for it."""

import msgspec
import pytest

from allocator.model.errors import Invalid
from allocator.model.metric import Metric
from allocator.present.kinds import for_the_form

KINDS = for_the_form()["KINDS"]
NEEDED = {"numerator": "a", "denominator": "b", "quantile": 0.5}
EXAMPLES = NEEDED | {
    "event": "buy",
    "window": "P1D",
    "server_only": True,
    "where": {"attribute": "page", "equals": "cart"},
    "after": "view",
    "window_start": "PT1H",
    "scope": "experiment",
    "cap": 10,
    "prior": {"from": "control"},
    "model": "lognormal",
}


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_lists_the_fields_that_it_accepts(name):
    fields = KINDS[name]["fields"]
    least = {"key": "m", "type": name} | {field: NEEDED[field] for field in NEEDED if field in fields}

    def accepts(field):
        try:
            return bool(msgspec.convert(least | {field: EXAMPLES[field]}, Metric))
        except (Invalid, msgspec.ValidationError):
            return False

    assert set(filter(accepts, EXAMPLES)) == set(fields)
