"""Which runs a loop asks Redis about in a tick, so that thousands of quiet ones cost next to nothing."""

from collections import deque
from math import inf
from time import monotonic

from allocator.service.experiments.prepared import PreparedRun

TICK, IDLE_TICK = 0.1, 0.5  # seconds. A quiet run is asked about at most once in an idle tick
QUIET_A_TICK = 100  # so each of 5,000 is asked about every 50 ticks
LIVELY_SECONDS = 20


class Polling:
    """A run that changed lately is lively, and is in every tick. The quiet ones take turns."""

    def __init__(self) -> None:
        self.runs: dict[str, PreparedRun] = {}  # by id. Replaced only when one of them has changed
        self._by_name: dict[str, PreparedRun] | None = None
        self._lively_until: dict[str, float] = {}
        self._turns: deque[str] = deque()
        self._next_round = -inf

    @property
    def pause(self) -> float:
        """Until the next tick. Asking Redis is nearly all that an idle server does."""
        return TICK if self._lively_until or self._turns else IDLE_TICK

    def stir(self, run_id: str) -> None:
        self._lively_until[run_id] = monotonic() + LIVELY_SECONDS

    def is_lively(self, run_id: str) -> bool:
        return run_id in self._lively_until

    def tick(self, by_name: dict[str, PreparedRun]) -> list[PreparedRun]:
        """Takes one of the cache's tables, which it replaces on any change. The first tick has every run."""
        first = self._by_name is None
        if by_name is not self._by_name:
            before, self._by_name = self.runs, by_name
            self.runs = {prepared.run.id: prepared for prepared in by_name.values()}
            for run_id, prepared in () if first else self.runs.items():
                if before.get(run_id) is not prepared:
                    self.stir(run_id)
        now = monotonic()
        self._lively_until = {run_id: until for run_id, until in self._lively_until.items() if until > now}
        if not self._turns and now >= self._next_round:
            self._turns.extend(self.runs)
            self._next_round = now + IDLE_TICK
        quiet = [self._turns.popleft() for _ in range(min(QUIET_A_TICK, len(self._turns)))]
        ids = self.runs if first else dict.fromkeys([*self._lively_until, *quiet])
        return [self.runs[run_id] for run_id in ids if run_id in self.runs]
