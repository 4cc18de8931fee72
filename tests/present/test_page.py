"""What the dashboard's page says of what is served, and of what qualifies its figures."""

import pytest
from msgspec.structs import replace

from allocator.model.history import Focus
from allocator.model.status import Fading, JournalHealth
from allocator.present.dashboard import experiment_page
from allocator.present.status import status
from allocator.results.evidence import Evidence
from tests.support.builders import experiment, rates, run_state

COUNTS = rates([[500, 500]], [[1, 1]], m=[[50, 60]])


def page(traffic=1.0, disabled=False, health=None, **changed):
    definition = replace(experiment(2, [{"key": "m"}]), traffic=traffic)
    state = run_state(definition)
    found = status(definition, COUNTS, state)
    found = replace(found, health=replace(found.health, **health or {}), **changed)
    if disabled:
        definition.variants[1].disabled = found.variants[1].disabled = True
    return experiment_page(Evidence(definition, COUNTS, state), found, Focus())


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({}, "All eligible visitors are enrolled. Enrolled subjects keep their variant."),
        ({"traffic": 0}, "Nobody new is enrolled, so new visitors get control."),
        ({"state": "paused"}, "Nobody new is enrolled"),
        ({"enrolment_ended_at": 1.0}, "Nobody new is enrolled"),
        ({"state": "stopped"}, "Everyone gets control."),
        ({"state": "stopped", "winner": "v1", "rollout": 0.0}, "0% of eligible visitors get v1"),
        (
            {"state": "stopped", "winner": "v1", "disabled": True},
            "Everyone gets control, as the winner v1 is disabled.",
        ),
    ],
)
def test_it_says_what_is_served(case, words):
    assert page(**case).serving.startswith(words)


def test_a_stalled_journal_a_pending_recount_and_fading_stand_above_the_figures():
    assert page().notices == []
    journal = JournalHealth(pending=True, problem="the disk is full")
    fading = [Fading("m", "v1", "by_enrolment", 0.001, 0.3, 0.0)]
    problem, pending, faded = page(health={"journal": journal, "fading": fading}).notices
    assert (problem.tone, problem.text) == ("bad", "Recounts may be behind: the disk is full.")
    assert pending.title == "Counting again"
    assert "v1 on m is fading" in faded.text
