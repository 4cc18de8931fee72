"""What a process remembers of the runs that it has read, so that next time it reads only what changed."""

from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic

from allocator.model.counts import Counts
from allocator.model.run import Epoch, Run
from allocator.store.connection import Connection
from allocator.store.counters import Counters

MOST_BYTES = 120_000_000  # of all copies together, unless the one in use is larger by itself
IDLE_SECONDS = 600
COPY_BYTES, EPOCH_BYTES, WEIGHT_BYTES = 20_000, 300, 40  # about what their Python objects take


@dataclass
class Copy:
    counters: Counters
    segment_metrics: tuple[str, ...]
    epochs: list[Epoch] = field(default_factory=list)
    counted: tuple[Run, Counts] | None = None  # until the counters or the run change
    used: float = 0
    size: int = 0

    def measure(self) -> int:
        size = COPY_BYTES + self.counters.nbytes
        if self.counted:
            run, counts = self.counted
            weights = len(run.epoch.weights) * (1 + len(run.epoch.group_weights))
            size += counts.nbytes + len(self.epochs) * (EPOCH_BYTES + WEIGHT_BYTES * weights)
        return size


class Copies:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._copies: OrderedDict[tuple[str, str, int], Copy] = OrderedDict()  # latest last
        self.size = 0

    def of(self, run: Run, segment_metrics: tuple[str, ...]) -> Copy:
        """With the segments' counters of at least those metrics. A run has one copy at a time."""
        name = (run.id, run.salt, run.first_epoch)
        if name in self._copies and segment_metrics not in ((), self._copies[name].segment_metrics):
            self.size -= self._copies.pop(name).size
        if name not in self._copies:
            numbers = [n for n, one in enumerate(run.experiment.metrics, 1) if one.key in segment_metrics]
            parts = [0, *numbers] if numbers else []
            self._copies[name] = Copy(Counters(self._redis, run.id, parts), segment_metrics)
        self._copies.move_to_end(name)
        self._copies[name].used = monotonic()
        return self._copies[name]

    def make_room(self) -> None:
        """Call when the latest copy has grown. Idle copies are forgotten, then the largest of the others.

        Forgetting the least recently used would keep nothing useful for the monitor, which goes in a circle.
        """
        latest = self._copies[next(reversed(self._copies))]
        before, latest.size = latest.size, latest.measure()
        self.size += latest.size - before
        while next(iter(self._copies.values())).used < latest.used - IDLE_SECONDS:
            self.size -= self._copies.popitem(last=False)[1].size
        while self.size > max(MOST_BYTES, latest.size):
            largest = max(list(self._copies)[:-1], key=lambda name: self._copies[name].size)
            self.size -= self._copies.pop(largest).size
