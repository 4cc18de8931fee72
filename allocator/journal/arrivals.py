"""The journal's latest events, for someone who is checking an integration or defining a metric."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from allocator.counts.queries import Queries
from allocator.journal.reader import Journal
from allocator.journal.recount import RunLog
from allocator.model.arrivals import Arrival, Outcome, SeenEvent, SeenProperty
from allocator.model.metric import Metric
from allocator.model.run import Epoch, Run
from allocator.store.codec import milliseconds

MOST_ARRIVALS = 50
MOST_NAMES = 500
SAMPLE = 1000  # the latest events of a name, in which its properties are looked for
MOST_PROPERTIES, MOST_EXAMPLES = 200, 10


def _moment(time: int) -> datetime:
    return datetime.fromtimestamp(time / 1000, UTC)


def _named(queries: Queries, event: str | None) -> str:
    return "events" if event is None else f"(FROM events WHERE event = {queries.bind(event)})"


def seen_events(journal: Journal, event: str | None = None) -> list[SeenEvent]:
    """A backend's come first, so that strangers' made-up names cannot crowd them out. Then the commonest."""
    queries = Queries(journal.database)
    events = _named(queries, event)
    rows = queries.rows(
        "SELECT event, count(*) AS sent, max(received), count(value) > 0, count_if(trusted) AS with_token "
        f"FROM {events} GROUP BY event ORDER BY with_token > 0 DESC, sent DESC, event LIMIT {MOST_NAMES}"
    )
    return [
        SeenEvent(
            name, sent, _moment(last), valued, with_token, _properties(queries, events) if event else None
        )
        for name, sent, last, valued, with_token in rows
    ]


def _properties(queries: Queries, events: str) -> list[SeenProperty]:
    values = defaultdict[str, Counter[str]](Counter)
    for (properties,) in queries.rows(
        f"SELECT properties FROM {events} ORDER BY arrival DESC LIMIT {SAMPLE}"
    ):
        for name, value in (properties or {}).items():
            values[name][value] += 1
    commonest = sorted(values, key=lambda name: (-values[name].total(), name))[:MOST_PROPERTIES]
    return [
        SeenProperty(name, [value for value, _ in values[name].most_common(MOST_EXAMPLES)])
        for name in commonest
    ]


def arrivals(journal: Journal, run: Run, epochs: Sequence[Epoch], event: str | None = None) -> list[Arrival]:
    """The latest events since the run was made, newest first. The recount's own rules judge them."""
    queries = Queries(journal.database)
    rows = queries.rows(
        "SELECT arrival, subject, event, experiment, received, if(dated, time, NULL), value, trusted, "
        f"properties FROM {_named(queries, event)} WHERE received >= {milliseconds(run.created_at)} "
        f"ORDER BY arrival DESC LIMIT {MOST_ARRIVALS}"
    )
    if not rows:
        return []
    senders, names = {row[1] for row in rows}, {row[2] for row in rows}
    _narrow_to(queries, senders)
    log = RunLog(journal, run, epochs)
    listening = [one for one in run.experiment.metrics if not one.kind.has_parts and one.event_name in names]
    reasons = {metric.key: log.explain(metric, senders) for metric in listening}

    def outcome(metric: Metric, arrival: int, named: str | None, is_refund: bool) -> Outcome:
        if arrival in reasons[metric.key]:
            reason = reasons[metric.key][arrival]
        elif named not in (None, run.key):
            reason = "other_experiment"
        else:
            reason = "refund" if is_refund and not metric.kind.adds_values else "not_running"
        if reason == "not_enrolled" and log.first_epochs[metric.key] > run.first_epoch:
            return Outcome(metric.key, "unknown", "before_journal")
        return Outcome(metric.key, "uncounted" if reason else "counted", reason)

    return [
        Arrival(
            _moment(received),
            name,
            f"{subject:016x}",
            trusted,
            [outcome(one, arrival, named, (value or 0) < 0) for one in listening if one.event_name == name],
            None if timestamp is None else _moment(timestamp),
            value,
            properties or None,
        )
        for arrival, subject, name, named, received, timestamp, value, trusted, properties in rows
    ]


def _narrow_to(queries: Queries, senders: set[int]) -> None:
    """Hide all other people, so that the cost does not follow the size of the run.

    A temporary table hides the view of the same name.
    """
    ids: set[int] = set()
    while senders:
        ids |= senders
        known = queries.register(id=np.array(list(ids), np.uint64))
        theirs = f"FROM links WHERE subject IN (FROM {known}) OR other IN (FROM {known})"
        senders = {one for pair in queries.rows(f"SELECT subject, other {theirs}") for one in pair} - ids
    for view in ("enrolments", "previews", "links"):
        queries.rows(f"CREATE TEMP TABLE {view} AS FROM {view} WHERE subject IN (FROM {known})")
