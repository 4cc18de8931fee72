"""Who the subjects are, and when each came into its variant."""

from typing import NamedTuple

import numpy as np

from allocator.stats.arrays import Floats, Ints


class Enrolments(NamedTuple):
    subject: Ints  # of each row; -1 where the subject is never given a variant
    first: Ints  # of each subject: the row that enrolled it
    times: Floats | None  # of each row

    def in_two_variants(self, variant: Ints) -> int:
        strays = (variant >= 0) & (variant != variant[self.first][self.subject])
        return int(np.count_nonzero(np.bincount(self.subject[strays])))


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
