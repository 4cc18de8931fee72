"""Which values of a segment get a row of their own, where the experiment lists none.

Rows are few and are never given back, and anyone can send any value. So the fewer are left, the more subjects
must bring a value before a caller without a token gets it one, and the last are for callers with a token.
"""

from collections import defaultdict

from allocator.model.experiment import MOST_SEGMENT_VALUES
from allocator.model.run import Run
from allocator.model.segments import SegmentValue

# For the first row, the second and so on. Most attributes have fewer than eight values, and never wait.
SUBJECTS_NEEDED = (1,) * 8 + (4, 8, 16, 32, 64, 128, 256, 512)
MOST_REMEMBERED = 20_000  # subjects, in one worker


class SegmentRows:
    def __init__(self) -> None:
        self._subjects: dict[tuple[str, SegmentValue], set[bytes]] = defaultdict(set)
        self._remembered = 0

    def earns_row(
        self, run: Run, value: SegmentValue, handle: bytes, trusted: bool, promised: list[SegmentValue]
    ) -> bool:
        """Note that a subject brings a value which has no row. `promised` are about to get theirs."""
        if value in promised:
            return True
        taken = len(run.segment_values.get(value.attribute, ()))
        taken += sum(one.attribute == value.attribute for one in promised)
        if trusted:
            return taken < MOST_SEGMENT_VALUES
        if taken >= len(SUBJECTS_NEEDED):
            return False
        if self._remembered >= MOST_REMEMBERED:
            self._subjects.clear()
            self._remembered = 0
        self._remembered += 1
        subjects = self._subjects[run.id, value]
        subjects.add(handle)
        return len(subjects) >= SUBJECTS_NEEDED[taken]
