"""Which values of a segment get a row of their own, where the experiment lists none.

Rows are few and are never given back, and anyone can send any value. So the fewer are left, the more votes a
value needs before a caller without a token can claim one. Each vote needs a new subject in a new request.
"""

from collections import Counter
from collections.abc import Hashable

from allocator.model.experiment import MOST_SEGMENT_VALUES
from allocator.model.run import Run
from allocator.model.segments import SegmentValue

# For the first row, the second and so on. Most attributes have fewer than eight values, and never wait.
VOTES_NEEDED = (1,) * 8 + (5,) * 4 + (25,) * 4 + (250,) * (MOST_SEGMENT_VALUES - 16)
MOST_VOTERS = 20_000  # that one worker remembers
KEPT_VALUES = 2000  # when the voters are forgotten, so many of the leading values keep their votes


class SegmentRows:
    def __init__(self) -> None:
        self._votes: Counter[tuple[str, SegmentValue]] = Counter()
        self._voted: set[tuple[str, str, Hashable]] = set()

    def vote(self, run: Run, value: SegmentValue, voters: list[Hashable]) -> None:
        """Count a vote, unless one of `voters`, the subject and its batch, has had one on this attribute."""
        marks = {(run.id, value.attribute, voter) for voter in voters}
        if not self._voted.isdisjoint(marks):
            return
        if len(self._voted) >= MOST_VOTERS:
            self._voted.clear()
            self._votes = Counter(dict(self._votes.most_common(KEPT_VALUES)))
        self._voted |= marks
        self._votes[run.id, value] += 1

    def earns_row(self, run: Run, value: SegmentValue, trusted: bool, promised: list[SegmentValue]) -> bool:
        """Whether the value is to get a row. `promised` are the values that are about to get theirs."""
        taken = len(run.segment_values.get(value.attribute, ()))
        taken += sum(one.attribute == value.attribute for one in promised)
        if value in promised or taken >= MOST_SEGMENT_VALUES:
            return False
        return trusted or self._votes[run.id, value] >= VOTES_NEEDED[taken]
