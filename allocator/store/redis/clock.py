"""The time that every server shares: Redis's clock, without its sudden jumps.

Each process checks a reading of Redis's clock against the time that has passed since the last one. When the
two disagree, it goes on counting from the last good reading. The leading monitor stores its correction twice
a second and all processes adopt that, so they agree, even one that starts during a jump. The monitor drops
the correction once the jump has lasted long enough to be the real time.
"""

import time
from functools import partial
from math import inf
from typing import NamedTuple

TOLERANCE = 2  # seconds; a smaller difference is no jump
JUMP_SECONDS = 300  # that a jump must last to be believed, which gives NTP a few polls to take it back

# After downtime, nothing can tell a wrong clock from a long pause. The reading is used at once, but it is
# confirmed only when it has held for a share of the pause, so that a quick restart waits for nothing.
START_SHARE = 0.1
LONGEST_START = 60

# Both go on while the machine sleeps: BOOTTIME on Linux, and MONOTONIC on macOS, which has no BOOTTIME.
uptime = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Checkpoint(NamedTuple):
    """What the monitor last read on Redis's clock, and what it added to get the time."""

    reading: float
    correction: float


class Clock:
    def __init__(self) -> None:
        self.known = False  # until the first reading
        self.correction = 0.0  # what is added to Redis's clock, during a jump
        self._reading = 0.0
        self._read_at = self._round_trip = 0.0
        self._corrected_since = 0.0
        self._confirmed_at = inf

    def now(self) -> float:
        """Unix seconds. It errs a little on the early side."""
        return self._reading + self.correction + uptime() - self._read_at

    @property
    def confirmed(self) -> bool:
        """Whether something final may rest on `now`."""
        return uptime() >= self._confirmed_at

    def observe(self, reading: float, asked_at: float, checkpoint: Checkpoint | None) -> None:
        """Take in a reading of Redis's clock, which was asked for when `uptime` was `asked_at`."""
        read_at = uptime()
        round_trip, expected = read_at - asked_at, self.now()

        def fits(correction: float) -> bool:
            ahead = reading + correction - expected
            return self.known and -TOLERANCE - round_trip <= ahead <= TOLERANCE + self._round_trip

        if checkpoint and abs(reading - checkpoint.reading) <= TOLERANCE:
            correction, self._confirmed_at = checkpoint.correction, -inf
        elif fits(0):
            correction = 0
        elif fits(self.correction):
            correction = self.correction
        elif self.confirmed:
            correction = expected - reading
        else:
            correction, wait = _resume(reading, checkpoint)
            self._confirmed_at = read_at + wait
        if abs(correction - self.correction) > TOLERANCE:
            self._corrected_since = read_at
        self._reading, self.correction = reading, correction
        self._read_at, self._round_trip, self.known = read_at, round_trip, True

    def checkpoint(self) -> Checkpoint | None:
        """For the monitor to store. None while the time is not confirmed, lest others take it to be."""
        if not self.confirmed:
            return None
        believed = uptime() - self._corrected_since >= JUMP_SECONDS
        return Checkpoint(self._reading, 0 if believed else self.correction)


def _resume(reading: float, checkpoint: Checkpoint | None) -> tuple[float, float]:
    """With no good reading to count from: the correction, and the seconds until the time is confirmed."""
    if checkpoint is None:
        return 0, 0
    if checkpoint.correction and 0 <= reading - checkpoint.reading < JUMP_SECONDS:
        return checkpoint.correction, 0  # the jump that the monitor was correcting goes on
    pause = reading - (checkpoint.reading + checkpoint.correction)
    if pause < 0:
        return -pause, 0  # it cannot be earlier than it has been
    return 0, min(START_SHARE * pause, LONGEST_START)
