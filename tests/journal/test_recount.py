"""The recount on made-up journals. test_recount_counters.py holds it equal to a server's counters."""

import pickle
import time
from datetime import UTC, datetime

import numpy as np
import pytest

from allocator.journal.reader import open_journal
from allocator.journal.recount import RunLog
from allocator.model.run import Counting
from tests.support.journal import write_journal
from tests.support.logs import DAY, RUN, SECOND, START, enrolment, event, link, recounted, run_of

COUNT = {"key": "paid", "type": "count"}
REVENUE = {"key": "paid", "type": "value"}
HOUR = DAY // 24


def totals(rows, key="paid"):
    return np.nan_to_num(rows.totals[key]).tolist()


def moment(time):
    return datetime.fromtimestamp(time / 1000, UTC).isoformat()


def test_an_empty_journal_gives_empty_counts(tmp_path):
    metrics = [REVENUE | {"where": {"attribute": "a", "equals": 1}, "after": "cart"}]
    metrics.append({"key": "load", "type": "quantile", "quantile": 0.5})
    found, _ = recounted(write_journal(tmp_path), metrics=metrics, segments=["plan", "new_or_returning"])
    assert pickle.loads(pickle.dumps(found)).counts.subjects.tolist() == [[0, 0]]
    assert (found.since, found.automatic, found.on_arrival) == ({}, [], None)


def test_an_event_counts_though_its_link_came_later_and_the_caller_is_told(tmp_path):
    location = write_journal(
        tmp_path,
        enrolments=[enrolment(1), enrolment(2)],
        links=[link(11, 1, START + 20), link(12, 2, START + 5)],
        events=[
            event(11, START + 10),
            event(11, START + 30),
            event(12, START + 10),
            event(12, START + 1, "seen"),
        ],
    )
    found, rows = recounted(location, metrics=[COUNT, {"key": "bought", "event": "paid"}])
    assert totals(rows) == [2, 1]
    # Both had converted through events that the counters took, so that metric lacks nothing.
    assert {key: one.outcome.total.tolist() for key, one in found.on_arrival.metrics.items()} == {
        "paid": [[1, 1]]
    }


def test_an_id_without_a_record_counts_toward_the_first_that_it_was_joined_to(tmp_path):
    location = write_journal(
        tmp_path,
        enrolments=[enrolment(1), enrolment(2)],
        links=[
            link(10, 11, START + 1),
            link(11, 2, START + 2),
            link(10, 1, START + 3),
            link(12, 1, START + 4),
        ],
        events=[event(one, START + 9, value=2**at) for at, one in enumerate([1, 2, 10, 11, 12, 13])],
    )
    found, rows = recounted(location, metrics=[REVENUE])
    assert (totals(rows), found.uncounted) == ([1 + 16, 2 + 4 + 8], {"paid": {"not_enrolled": 1}})


def test_nothing_counts_that_came_after_the_archive_or_names_another_experiment(tmp_path):
    events = [event(1, START + 1, experiment=name) for name in ("shop", "other", None)]
    events.append(event(1, START + 2, received=START + DAY))
    location = write_journal(tmp_path, enrolments=[enrolment(1)], events=events)
    metrics = [COUNT, COUNT | {"key": "named", "event": "paid", "scope": "experiment"}]
    _, rows = recounted(location, metrics=metrics, run={"archived_at": (START + HOUR) / 1000})
    assert (totals(rows), totals(rows, "named")) == ([2], [1])


def test_a_retry_is_no_later_step_and_no_return_visit(tmp_path):
    events = [event(one, START + at, id=id) for one, id in ((1, 7), (2, 8)) for at in (1, 2 * DAY)]
    events.append(event(2, START + 3 * DAY, id=9))
    location = write_journal(tmp_path, enrolments=[enrolment(1), enrolment(2)], events=events)
    again, back = {"key": "again", "after": "paid"}, {"key": "back", "window_start": "P1D"}
    _, rows = recounted(location, metrics=[one | {"event": "paid"} for one in (again, back)])
    assert totals(rows, "again") == totals(rows, "back") == [0, 1]


def test_a_refund_follows_its_order_through_a_filter(tmp_path):
    shoes, hats = ({"properties": {"kind": kind}} for kind in ("shoes", "hats"))
    events = [
        event(1, START + 1, value=100, id=1, **shoes),
        event(1, START + 2, value=50, id=2, **hats),
        event(1, START + 3, value=-1, id=3, refund_of=1),
        event(1, START + 4, value=-2, id=4, refund_of=2),
        event(1, START + 5, value=-4, id=5, **shoes),
        event(1, START + 6, value=-8, id=6, **hats),
    ]
    location = write_journal(tmp_path, enrolments=[enrolment(1)], events=events)
    found, rows = recounted(location, metrics=[REVENUE | {"where": {"attribute": "kind", "equals": "shoes"}}])
    assert (totals(rows), found.uncounted["paid"]) == ([95], {"filtered": 2, "nothing_to_refund": 1})


def test_a_name_or_a_value_is_never_read_as_sql(tmp_path):
    odd = "'); DROP VIEW events; --\"$1 {x}"
    events = [event(1, START + 1, odd, properties={odd: value}) for value in (odd, "", "x")]
    location = write_journal(tmp_path, enrolments=[enrolment(1, attributes={odd: odd})], events=events)
    metric = COUNT | {"event": odd, "where": {"attribute": odd, "in": [odd, ""]}}
    found, rows = recounted(location, metrics=[metric], segments=[{"key": odd, "values": [odd]}])
    assert (totals(rows), found.counts.segments[rows.segments[0][0]]) == ([2], (odd, odd))


def test_each_kind_of_exclusion(tmp_path):
    staff = bytes([0] * 7 + [13]) + bytes(4)
    exclude = [
        {"from": moment(START + DAY), "to": moment(START + 2 * DAY)},
        {"subjects": [f"hashed:{staff.hex()}"]},
        {"where": {"attribute": "plan", "equals": "test"}},
        {"source": "00ff"},
    ]
    enrolments = [
        enrolment(1, START + DAY - 1, attributes={"plan": "paid"}),
        enrolment(2, START + DAY, source=255),
        enrolment(3),
        enrolment(4, attributes={"plan": "test"}),
        enrolment(5, source=255),
        enrolment(6, START + 2 * DAY, source=254),
    ]
    events = [
        event(1, START + DAY - 1),
        *(event(1, START + at, id=1) for at in (DAY, 2 * DAY)),  # a retry does not get it out of the period
        event(1, START + 3 * DAY, id=2, trusted=False, source=255),  # nor does this one use up its id
        event(1, START + 3 * DAY + 1, id=2),
        event(6, START + 2 * DAY + 1),
        event(13, START + 3 * DAY),
    ]
    location = write_journal(tmp_path, enrolments=enrolments, events=events, links=[link(13, 3, START + 1)])
    found, rows = recounted(location, metrics=[COUNT], exclude=[one | {"why": "test"} for one in exclude])
    assert (found.excluded, totals(rows), found.uncounted["paid"]) == ([1, 1, 1, 1], [2, 1], {"excluded": 3})
    assert found.counts.subjects.tolist() == [[1, 1]]


def test_a_segment_that_is_added_later_gets_the_commonest_values(tmp_path):
    cities = [f"city {at}" for at in range(25) for _ in range(at + 1)] + [None, ["a"], "x" * 65] * 30
    enrolments = [enrolment(at, attributes={"city": city}) for at, city in enumerate(cities)]
    location = write_journal(tmp_path, enrolments=enrolments, coverage={"attributes": {"city": START + 1}})
    run, epochs = run_of(segments=["city"])
    run.counting = Counting(run.experiment.metrics, [])
    with open_journal(location) as journal:
        found = RunLog(journal, run, epochs).recount()
    cells = found.counts.by_segment
    sizes = np.bincount(cells.segment, cells.subjects)[1:].tolist()
    assert dict(zip((one.value for one in found.counts.segments[1:]), sizes, strict=True)) == {
        **{f"city {at}": at + 1 for at in range(5, 25)},
        None: 15 + 90,
    }
    assert found.segments_since == {"city": (START + 1) / 1000}


NOW = START + 20 * DAY
# What the journal has of subject 1, who is enrolled NOW. Then whether it is part of its past.
PASTS = {
    "an earlier event": ({"events": [event(1, NOW - DAY)]}, True),
    "history sent in time": ({"events": [event(1, NOW - DAY, received=NOW - 1)]}, True),
    "history sent afterwards": ({"events": [event(1, NOW - DAY, received=NOW + 1)]}, False),
    "within the clocks' skew": ({"events": [event(1, NOW - 5 * SECOND)]}, False),
    "under a login known before": ({"events": [event(9, NOW - DAY)], "links": [link(9, 1, NOW)]}, True),
    "under a later login": ({"events": [event(9, NOW - DAY)], "links": [link(9, 1, NOW + 1)]}, False),
    "through a chain with a later link": (
        {"events": [event(9, NOW - DAY)], "links": [link(9, 8, 0), link(8, 7, NOW + 1), link(7, 1, 0)]},
        False,
    ),
    "before a preview": (
        {
            "events": [event(1, NOW - 3 * DAY)],
            "previews": [{"run": RUN, "subject": 1, "time": NOW - 2 * DAY}],
        },
        True,
    ),
    "after a preview": (
        {"events": [event(1, NOW - DAY)], "previews": [{"run": RUN, "subject": 1, "time": NOW - 2 * DAY}]},
        False,
    ),
    "linked after a preview": (
        {
            "events": [event(9, NOW - DAY)],
            "links": [link(9, 1, NOW - 1)],
            "previews": [{"run": RUN, "subject": 1, "time": NOW - 2}],
        },
        False,
    ),
    "erased since": ({"events": [event(1, NOW - DAY)], "erasures": [{"subject": 1, "time": NOW - 1}]}, False),
}


@pytest.mark.parametrize(("rows", "is_past"), PASTS.values(), ids=PASTS)
def test_a_past_has_nothing_that_the_variant_could_have_caused(tmp_path, rows, is_past):
    location = write_journal(tmp_path, enrolments=[enrolment(1, NOW), enrolment(2, NOW)], **rows)
    found, rows = recounted(location, segments=["new_or_returning"])
    assert {key: one.tolist() for key, one in rows.covariates.items()} == (
        {"paid": [1, 0]} if is_past else {}
    )
    assert found.automatic == ["paid"] * is_past
    visits = [found.counts.segments[place].value for place in rows.segments[0]]
    assert visits == ["returning" if is_past else "new", "new"]


def test_a_covariate_is_the_metrics_own_value_in_the_lookback(tmp_path):
    events = [
        event(1, NOW - 14 * DAY - 1, value=1000),
        *[event(1, NOW - 14 * DAY, value=30, id=1)] * 2,
        event(1, NOW - DAY, value=-10, id=2, refund_of=1),
        event(1, NOW - DAY, value=500, trusted=False),
        event(1, NOW + DAY, value=-5, id=3, refund_of=1),  # the variant may have caused this
        event(2, NOW - DAY, value=80),
    ]
    location = write_journal(tmp_path, enrolments=[enrolment(one, NOW) for one in (1, 2, 3)], events=events)

    def covariates(**analysis):
        _, rows = recounted(location, metrics=[REVENUE | {"cap": 50}], analysis=analysis)
        return [one.tolist() for one in rows.covariates.values()]

    assert covariates() == [[20, 50, 0]]
    assert covariates(lookback="P2D") == [[0, 50, 0]]
    assert covariates(lookback="PT0S") == []


def test_a_covariate_that_the_caller_sends_wins(tmp_path):
    enrolments = [enrolment(1, NOW, covariates={"paid": 7}), enrolment(2, NOW)]
    location = write_journal(tmp_path, enrolments=enrolments, events=[event(2, NOW - DAY)])
    found, rows = recounted(location, metrics=[COUNT, {"key": "other", "event": "paid"}])
    np.testing.assert_equal(rows.covariates, {"paid": [7, np.nan], "other": [0, 1]})
    assert found.automatic == ["other"]


def test_only_whole_cohorts_are_counted(tmp_path):
    opened = [START + at * DAY for at in range(4)]
    enrolments = [enrolment(2 * at, time + HOUR, epoch=at) for at, time in enumerate(opened)]
    events = [
        event(2 * at, time + 2 * HOUR, name) for at, time in enumerate(opened) for name in ("paid", "cart")
    ]
    events.append(event(6, START + DAY))
    gaps = {"events": {"cart": START + DAY + 1, "view": START + 3 * DAY + 1}}
    location = write_journal(tmp_path, since=START + 1, coverage=gaps, enrolments=enrolments, events=events)
    metrics = [{"key": "paid"}, {"key": "funnel", "event": "paid", "after": "cart"}, {"key": "view"}]
    metrics.append({"key": "ratio", "type": "ratio", "numerator": "paid", "denominator": "funnel"})
    found, _ = recounted(location, opened=opened, metrics=metrics)
    assert found.counts.epochs.number.tolist() == [1, 2, 3]
    covered = {key: cells.outcome.n[:, 0].tolist() for key, cells in found.counts.metrics.items()}
    assert covered == {"paid": [1, 1, 1], "funnel": [0, 1, 1], "view": [0, 0, 0], "ratio": [0, 1, 1]}
    assert (found.first_epochs["funnel"], found.since["funnel"]) == (2, opened[2] / 1000)
    assert found.automatic == []  # a preview may have come before the journal


def test_each_event_is_explained(tmp_path):
    events = [event(1, START - 1), event(9, START + 1, "cart"), event(1, START + 2), event(9, START + 3)]
    events += [event(2, START + 4), event(3, START + 5)]
    enrolments = [enrolment(1), enrolment(2)]
    location = write_journal(tmp_path, enrolments=enrolments, events=events, links=[link(9, 1, 0)])
    run, epochs = run_of([START - DAY], metrics=[{"key": "paid", "after": "cart"}])
    with open_journal(location) as journal:
        found = RunLog(journal, run, epochs).explain(run.experiment.metrics[0], [1, 2, 3])
    reasons = [found[arrival] for arrival in sorted(found)]
    assert reasons == ["not_enrolled", None, "duplicate", "step_missing", "not_enrolled"]


def test_one_subject_may_have_many_refunds_that_found_nothing(tmp_path):
    """Each order must not look through them all, which would take minutes."""
    refunds = [
        event(1, START + 1, value=-1, id=at, refund_of=at % 2 * 10**6 or None) for at in range(1, 20_001)
    ]
    orders = [event(1, START + 2, value=1, id=at) for at in range(30_000, 50_000)]
    location = write_journal(tmp_path, enrolments=[enrolment(1)], events=refunds + orders)
    began = time.process_time()
    found, rows = recounted(location, metrics=[REVENUE])
    assert (totals(rows), found.uncounted["paid"]) == ([20_000], {"nothing_to_refund": 20_000})
    assert time.process_time() - began < 10


@pytest.mark.parametrize(("first", "covered"), [(START + 10, {"paid": 1}), (START + 30, {})])
def test_an_attribute_that_was_kept_late_is_a_gap_only_if_the_run_had_enrolled_anyone(
    tmp_path, first, covered
):
    staff = {"attributes": {"staff": True}}
    location = write_journal(
        tmp_path,
        coverage={"attributes": {"staff": START + 20}},
        enrolments=[
            enrolment(1, START + 15, run="another"),
            enrolment(2, first),
            enrolment(3, START + HOUR, epoch=1),
            enrolment(4, START + HOUR, epoch=1, **staff),
        ],
    )
    exclude = [{"where": {"attribute": "staff", "equals": True}, "why": "Our own"}]
    found, _ = recounted(location, opened=(START, START + HOUR), exclude=exclude, segments=["staff"])
    assert (found.first_epochs, found.excluded) == (covered, [1])
    assert found.counts.subjects.sum() == (1 if covered else 2)
    assert found.segments_since == ({"staff": (START + 20) / 1000} if covered else {})


def test_two_funnels_with_one_step_each_give_it_their_own_window(tmp_path):
    events = [event(1, START + 3 * DAY, "cart"), event(1, START + 4 * DAY)]
    location = write_journal(tmp_path, enrolments=[enrolment(1)], events=events)
    paid = {"event": "paid", "after": "cart"}
    _, rows = recounted(location, metrics=[paid | {"key": "soon", "window": "P1D"}, paid | {"key": "paid"}])
    assert (totals(rows, "soon"), totals(rows)) == ([0], [1])
