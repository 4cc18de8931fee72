"""Who the subjects are, and when each came into its variant."""

from typing import NamedTuple

import numpy as np

from allocator.counts.tally import pages
from allocator.stats.arrays import Floats, Ints


class Enrolments(NamedTuple):
    subject: Ints  # of each row; -1 where the subject is never given a variant
    first: Ints  # of each subject: the row that enrolled it
    times: Floats | None  # of each row

    def later(self) -> Ints:
        """The rows of enrolled subjects that did not enrol them."""
        others = self.subject >= 0
        others[self.first] = False
        return np.flatnonzero(others)

    def with_several_rows(self) -> int:
        return self._count(self.later())

    def in_two_variants(self, variant: Ints) -> int:
        rows = self.later()
        return self._count(
            rows[(variant[rows] >= 0) & (variant[rows] != variant[self.first[self.subject[rows]]])]
        )

    def _count(self, rows: Ints) -> int:
        """Of these rows' subjects."""
        seen = np.zeros(len(self.first), dtype=bool)
        seen[self.subject[rows]] = True
        return int(np.count_nonzero(seen))


def enrol(ids: Ints, variant: Ints, times: Floats | None) -> Enrolments:
    """A subject belongs to its first row that names a variant: by time, and then by row."""
    size, candidate = int(ids.max()) + 1, variant >= 0
    if times is not None:
        earliest = np.full(size, np.inf)
        for page in pages(len(ids)):
            np.minimum.at(earliest, ids[page], np.where(candidate[page], times[page], np.inf))
        for page in pages(len(ids)):
            candidate[page] &= times[page] == earliest[ids[page]]
        del earliest
    first = np.full(size, len(ids))
    for page in pages(len(ids)):
        rows = np.flatnonzero(candidate[page]) + page.start
        np.minimum.at(first, ids[rows], rows)
    if (enrolled := first < len(ids)).all():
        return Enrolments(ids, first, times)
    return Enrolments(np.where(enrolled, enrolled.cumsum() - 1, -1)[ids], first[enrolled], times)
