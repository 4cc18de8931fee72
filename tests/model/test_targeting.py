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
        ({"attribute": "email", "suffix": "@shop.example"}, {"email": "a@shop.example"}, True),
        ({"attribute": "email", "suffix": "@shop.example"}, {"email": "a@shop.example.org"}, False),
        ({"attribute": "path", "contains": "sale"}, {"path": "/a/sale/b"}, True),
        ({"attribute": "path", "contains": "sale"}, {"path": "/Sale"}, False),
        (GERMAN, {"country": [None, "AT", "DE"]}, True),
        (GERMAN, {"country": []}, False),
        ({"not": GERMAN}, {"country": ["AT", "DE"]}, False),
        ({"not": GERMAN}, {"country": ["AT"]}, True),
        (ADULT | {"lt": 65}, {"age": [10, 70]}, False),
        ({"attribute": "app", "version_gte": "2.9"}, {"app": "2.9.0+build.7"}, True),
        ({"attribute": "app", "version_gte": "2.9"}, {"app": 3}, True),
        ({"attribute": "app", "version_lt": "2.9"}, {"app": "latest"}, False),
        ({"attribute": "app", "gte": 2.9}, {"app": "3.0.0"}, True),
        ({"attribute": "appVersion", "gte": 2.9}, {"appVersion": "2.10"}, False),
        ({"attribute": "days_since_release", "gte": 0.5}, {"days_since_release": "0.25"}, False),
        ({"attribute": "app_version", "gte": 2.9}, {"app_version": "2.8.12"}, False),
        ({"attribute": "price", "gte": 2.9}, {"price": "2.10"}, False),
        ({"attribute": "conversion", "gte": 0.9}, {"conversion": "0.10"}, False),
        ({"attribute": "since", "gte": 2020}, {"since": "2027-01-04"}, False),
    ],
)
def test_rules(rule, attributes, admitted):
    assert msgspec.convert(rule, Rule).admits(attributes) is admitted


@pytest.mark.parametrize("rule", [{}, {"equals": 1}, {"all": []}, ADULT | {"not": GERMAN}])
def test_a_rule_has_exactly_one_form(rule):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(rule, Rule)


def test_versions_order_as_semver():
    rising = "1.0.0-2 1.0.0-10 1.0.0-a 1.0.0-a.1 1.0.0-a.b 1.0.0-rc.1 1 1.0.0.1 1.9 v1.10 1.10.1 2".split()  # noqa: SIM905
    for at, bound in enumerate(rising):
        for test, expected in (("version_gte", rising[at:]), ("version_lt", rising[:at])):
            rule = msgspec.convert({"attribute": "app", test: bound}, Rule)
            assert [one for one in rising if rule.admits({"app": one})] == expected


@pytest.mark.parametrize("bound", [2.9, "2.x", ""])
def test_a_version_to_compare_with_must_be_one(bound):
    with pytest.raises(msgspec.ValidationError, match="version_gte"):
        msgspec.convert({"attribute": "app", "version_gte": bound}, Rule)


def test_too_many_rules_are_refused():
    with pytest.raises(msgspec.ValidationError, match="200 rules"):
        msgspec.convert({"any": [{"all": [ADULT] * 100}] * 2}, Rule)
