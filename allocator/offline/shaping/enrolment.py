"""Who the subjects are, and when each came into its variant."""

from typing import NamedTuple

import numpy as np

from allocator.counts.rules import CLOCK_SKEW
from allocator.stats.arrays import Bools, Floats, Ints


class Enrolments(NamedTuple):
    subject: Ints  # of each row; -1 where the subject is never given a variant
    first: Ints  # of each subject: the row that enrolled it
    times: Floats | None  # of each row

    def in_two_variants(self, variant: Ints) -> int:
        strays = (variant >= 0) & (variant != variant[self.first][self.subject])
        return int(np.count_nonzero(np.bincount(self.subject[strays])))

    def in_order(self, chosen: Bools) -> Ints:
        """The numbers of these rows: by time, and then by row."""
        rows = np.flatnonzero(chosen)
        return rows if self.times is None else rows[np.argsort(self.times[rows], kind="stable")]

    def missed(self, window: float | None) -> dict[str, Bools]:
        """The rows on which an event does not count, by the reason that the server would give."""
        reasons = {"not_enrolled": self.subject < 0}
        if self.times is not None:
            age = np.where(self.subject < 0, 0, self.times - self.times[self.first][self.subject])
            reasons["before_enrolment"] = age < -CLOCK_SKEW
            if window is not None:
                reasons["window_closed"] = age > window
        return reasons


def enrol(ids: Ints, variant: Ints, times: Floats | None) -> Enrolments:
    """A subject belongs to its first row that names a variant: by time, and then by row."""
    size = int(ids.max()) + 1
    rows = np.flatnonzero(variant >= 0)
    if times is not None:
        earliest = np.full(size, np.inf)
        np.minimum.at(earliest, ids[rows], times[rows])
        rows = rows[times[rows] == earliest[ids[rows]]]
    first = np.full(size, len(ids))
    np.minimum.at(first, ids[rows], rows)
    enrolled = first < len(ids)
    return Enrolments(np.where(enrolled, enrolled.cumsum() - 1, -1)[ids], first[enrolled], times)
