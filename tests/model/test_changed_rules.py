import pytest

from allocator.model.changed_rules import changed_rules, first_rules
from tests.support.builders import experiment
from tests.support.trial import stamp

BUY, SEEN = {"key": "buy"}, {"key": "seen"}
ERRORS = {"key": "errors", "guardrail": True, "goal": "decrease", "margin": 0.1}
STAFF = {"where": {"attribute": "staff", "equals": True}, "why": "Our own"}
FIRST = {"metrics": [BUY, SEEN, ERRORS], "exclude": [STAFF]}
NOW = 1_800_000_000


def after(*edits):
    first, old = None, experiment(**FIRST)
    for day, edit in enumerate(edits):
        new = experiment(**FIRST | edit)
        first, old = first_rules(first, old, new, NOW + 86_400 * day), new
    return changed_rules(first, old)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"metrics": [SEEN, BUY, ERRORS]}, "seen replaced buy as the primary metric"),
        ({"metrics": [BUY | {"window": "P1D"}, ERRORS]}, "the primary metric buy was changed"),
        ({"metrics": [BUY | {"goal": "decrease"}, ERRORS]}, "the primary metric buy was changed"),
        (
            {"metrics": [BUY | {"prior": {"alpha": 9, "beta": 1}}, ERRORS]},
            "the primary metric buy was changed",
        ),
        ({"metrics": [BUY | {"window": "P1W", "event": "buy"}, ERRORS, {"key": "new"}]}, None),
        ({"metrics": [BUY]}, "the guardrail errors was removed"),
        ({"metrics": [BUY, {"key": "errors", "goal": "none"}]}, "the guardrail errors was removed"),
        ({"metrics": [BUY, ERRORS | {"window": "PT1S"}]}, "the guardrail errors was changed"),
        ({"metrics": [BUY, ERRORS | {"margin": 0.2}]}, "the guardrail errors was loosened"),
        ({"metrics": [BUY, ERRORS | {"margin": None}]}, "the guardrail errors was loosened"),
        ({"metrics": [BUY, ERRORS | {"margin": 0.05}]}, None),
        ({"exclude": []}, "an exclusion was taken back (Our own)"),
        ({"exclude": [STAFF | {"why": "Staff"}]}, None),
        ({"exclude": [STAFF, {"from": stamp(NOW - 1), "why": "A bug"}]}, "an exclusion was added (A bug)"),
    ],
)
def test_an_edit_is_named_if_it_could_have_been_chosen_by_the_results(edit, named):
    assert after(edit) == ([named] if named else [])
    assert after(edit, {}) == []


def test_a_period_may_be_excluded_until_it_begins():
    sale = {"exclude": [STAFF, {"from": stamp(NOW + 100_000), "why": "The sale"}]}
    assert after(sale) == after(sale, sale, sale) == after(sale, {}) == []
    assert after({}, {}, sale) == ["an exclusion was added (The sale)"]
    assert after(sale, sale, {}) == ["an exclusion was taken back (The sale)"]
