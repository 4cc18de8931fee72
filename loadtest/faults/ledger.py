"""What the servers have acknowledged, and so must never lose, double or contradict."""

import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from allocator.counts.counts import Counts
from allocator.journal.reader import Journal
from allocator.model.subject_ids import handle_of
from allocator.store.journal_rows import subject_of
from loadtest.report import Failed, require_equal

KEY = "faults"
EVENT = "purchase"
VARIANTS = ["control", "better", "worse"]
# A bandit, because under fixed weights a subject whose record was lost would draw the same variant again.
EXPERIMENT = {
    "variants": [{"key": key} for key in VARIANTS],
    "policy": {"type": "thompson"},
    "metrics": [
        {"key": "bought", "event": EVENT},
        {"key": "orders", "type": "count", "event": EVENT},
        {"key": "revenue", "type": "value", "event": EVENT},
    ],
}

Totals = Counter[tuple[str, int, str]]  # by figure, epoch and variant


@dataclass(slots=True)
class Subject:
    variant: str
    epoch: int
    orders: int = 0
    revenue: int = 0
    events: int = 0  # acknowledged, repeats included
    unanswered: int = 0  # events in requests that failed, which may or may not have been stored


class Ledger:
    def __init__(self) -> None:
        self.subjects: dict[str, Subject] = {}
        self.operations = 0
        self.failures: Counter[str] = Counter()  # requests that had to be sent again, by cause
        self._lock = threading.Lock()

    def failed(self, cause: str) -> None:
        with self._lock:
            self.failures[cause] += 1

    def unanswered(self, events: list[dict[str, Any]]) -> None:
        with self._lock:
            for event in events:
                self.subjects[event["subject"]].unanswered += 1

    def saw(self, words: str) -> int:
        with self._lock:
            return sum(times for cause, times in self.failures.items() if words in cause)

    def assigned(self, names: list[str], answers: list[dict[str, Any]]) -> None:
        with self._lock:
            self.require_unchanged(names, answers)
            for name, answer in zip(names, answers, strict=True):
                self.subjects.setdefault(name, Subject(answer["variant"], answer["epoch"]))
            self.operations += len(names)

    def require_unchanged(self, names: list[str], answers: list[dict[str, Any]]) -> None:
        for name, answer in zip(names, answers, strict=True):
            known, found = self.subjects.get(name), (answer["reason"], answer["variant"], answer["epoch"])
            if known and found != ("returning", known.variant, known.epoch):
                raise Failed(f"{name} was {known}, and is now {found}")

    def recorded(self, events: list[dict[str, Any]], receipt: dict[str, int], *, again: bool) -> None:
        if receipt["unmatched"] or (again and receipt["counted"]):
            raise Failed(f"{'repeated events' if again else 'events of enrolled subjects'} got {receipt}")
        with self._lock:
            self.operations += len(events)
            for event in events:
                subject = self.subjects[event["subject"]]
                subject.events += 1
                if not again:
                    subject.orders += 1
                    subject.revenue += event["value"]

    def require_in_journal(self, journal: Journal, salt: str) -> None:
        """Row by row. A recount alone would not show a doubled event, since it goes by ids."""
        rows = journal.database.execute(
            """SELECT subject, epoch, variant, coalesce(orders, 0), coalesce(revenue, 0), coalesce(events, 0)
            FROM enrolments FULL JOIN (
                SELECT subject, count(*) AS orders, sum(value) AS revenue, sum(copies) AS events
                FROM (SELECT subject, id, value, count(*) AS copies FROM events GROUP BY ALL) GROUP BY subject
            ) USING (subject)"""
        ).fetchall()
        require_equal("the journal's enrolments", len(rows), len(self.subjects))
        found = {subject: rest for subject, *rest in rows}
        for name, own in self.subjects.items():
            *figures, events = found.get(subject_of(handle_of(salt, name)), [0])
            expected = [own.epoch, VARIANTS.index(own.variant), own.orders, own.revenue]
            if figures != expected or not own.events <= events <= own.events + own.unanswered:
                raise Failed(f"{name} is {own}, and the journal has {figures} in {events} events")

    def require_equal(self, what: str, counts: Counts) -> None:
        expected: Totals = Counter()
        for subject in self.subjects.values():
            own = {"subjects": 1, "bought": subject.orders > 0, "orders": subject.orders}
            for figure, amount in (own | {"revenue": subject.revenue}).items():
                expected[figure, subject.epoch, subject.variant] += amount
        found = _totals(counts)
        wrong = {
            cell: (found[cell], expected[cell])
            for cell in {*found, *expected}
            if found[cell] != expected[cell]
        }
        if wrong:
            raise Failed(f"{what} differ from the ledger (found, expected): {sorted(wrong.items())[:10]}")


def _totals(counts: Counts) -> Totals:
    figures = {"subjects": counts.subjects} | {key: m.outcome.total for key, m in counts.metrics.items()}
    totals: Totals = Counter()
    for figure, table in figures.items():
        for (row, variant), amount in np.ndenumerate(table):
            totals[figure, int(counts.epochs.number[row]), VARIANTS[variant]] += round(amount)
    return totals
