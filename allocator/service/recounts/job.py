"""One recount of one run, from the journal's files to the bytes that are stored."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import process_time
from typing import NamedTuple

import duckdb
import numpy as np

from allocator.journal.archive import Archive
from allocator.journal.reader import Journal, open_journal
from allocator.journal.recount import limits, recount
from allocator.model.errors import TooLarge, Unavailable
from allocator.model.run import Epoch, Run
from allocator.model.sources import first_counted_epochs, question
from allocator.service.recounts.figures import Figures, encode
from allocator.store.codec import milliseconds
from allocator.store.tallies import CLASSES, SHORTEST_DELAY, grace_for

MOST_BYTES = 32_000_000  # compressed. Redis holds up every visitor while it takes them in
NO_REVISION = -2  # unlike any journal's, so that the run is counted again


class Counted(NamedTuple):
    figures: bytes
    revision: int  # of the journal, if the count has all of it
    as_of: float
    linked_late: bool
    automatic: bool
    suspects: tuple[str, ...]
    seconds: float  # of CPU, which unlike the time on the wall does not grow when the machine is busy


@contextmanager
def opened(location: str, until: int) -> Iterator[Journal]:
    """Within the limits on memory. What does not fit goes among the drafts, which the drain clears away."""
    drafts = Archive(location).storage.local / "drafts"
    try:
        with open_journal(location, until, limits(drafts / secrets.token_hex(8))) as journal:
            yield journal
    except (OSError, duckdb.Error) as error:
        raise Unavailable(f"the journal cannot be read: {str(error).splitlines()[0]}") from None


def _delays(journal: Journal, run: Run) -> dict[str, float]:
    """The grace that the counters would have learned for the metrics that they have not always had."""
    counted, found = first_counted_epochs(run), {}
    for metric in run.experiment.metrics:
        if counted.get(metric.key) == 0 or metric.kind.has_parts:
            continue
        classes = journal.database.execute(
            "SELECT least(floor(2 * log2(greatest(received - time, 1) / $shortest)), $last)::INTEGER, "
            "count(*) FROM events WHERE event = $event AND time >= $began AND coalesce(value, 0) >= 0 "
            "GROUP BY ALL",
            {
                "shortest": milliseconds(SHORTEST_DELAY),
                "last": CLASSES - 1,
                "event": metric.event_name,
                "began": milliseconds(run.started_at or run.created_at),
            },
        ).fetchall()
        late = np.array([[dict(classes).get(number, 0) for number in range(CLASSES)]], np.float64)
        if grace := grace_for(late, np.array([sum(events for _, events in classes)], np.float64)):
            found[metric.key] = grace
    return found


def count(location: str, until: int, run: Run, epochs: list[Epoch]) -> Counted:
    began = process_time()
    with opened(location, until) as journal:
        found, coverage = recount(journal, run, epochs), journal.coverage
        figures = Figures(
            question(run),
            replace(found, as_of=0.0),  # the stamp has it, so that unchanged figures are unchanged bytes
            coverage.since / 1000,
            _delays(journal, run),
            any(time / 1000 > run.created_at for time in coverage.floods.values()),
        )
    if len(stored := encode(figures)) > MOST_BYTES:
        raise TooLarge(f"its figures take over {MOST_BYTES // 10**6} MB: remove a metric or a segment")
    late, automatic = bool(found.on_arrival), bool(found.automatic)
    suspects = tuple(one.source for one in found.suspects)
    # The files may have rows from just after the time that they are whole up to, which the count leaves out.
    newest = max((file.newest for file in Archive(location).load().files), default=0)
    revision = coverage.revision if newest <= coverage.until else NO_REVISION
    return Counted(stored, revision, found.as_of, late, automatic, suspects, process_time() - began)
