import msgspec
import pytest

from allocator.model.targeting import Rule

ADULT, GERMAN = {"attribute": "age", "gte": 18}, {"attribute": "country", "equals": "DE"}


@pytest.mark.parametrize(
    ("rule", "attributes", "admitted"),
    [
        (ADULT, {"age": 18}, True),
        (ADULT, {"age": "18.5"}, True),
        (ADULT, {"age": 17.9}, False),
        (ADULT, {"age": "old"}, False),
        (ADULT, {"age": None}, False),
        (ADULT | {"lt": 65}, {"age": 65}, False),
        ({"attribute": "plan", "in": [1, "2"]}, {"plan": 2.0}, True),
        ({"attribute": "beta", "equals": True}, {"beta": 1}, False),
        ({"attribute": "beta", "equals": False}, {"beta": False}, True),
        ({"attribute": "path", "prefix": "/shop"}, {"path": "/shop/cart"}, True),
        ({"attribute": "path", "prefix": "/shop"}, {"path": "/"}, False),
        ({"all": [ADULT, GERMAN]}, {"age": 30}, False),
        ({"any": [ADULT, GERMAN]}, {"age": 30}, True),
        ({"not": GERMAN}, {}, True),
    ],
)
def test_rules(rule, attributes, admitted):
    assert msgspec.convert(rule, Rule).admits(attributes) is admitted


@pytest.mark.parametrize("rule", [{}, {"equals": 1}, {"all": []}, ADULT | {"not": GERMAN}])
def test_a_rule_has_exactly_one_form(rule):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(rule, Rule)


def test_too_many_rules_are_refused():
    with pytest.raises(msgspec.ValidationError, match="200 rules"):
        msgspec.convert({"any": [{"all": [ADULT] * 100}] * 2}, Rule)
