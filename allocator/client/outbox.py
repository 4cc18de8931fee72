"""Events on their way to the server."""

import logging
import random
import threading
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import NamedTuple

import msgspec

from allocator.client.pools import Pool
from allocator.client.wire import Busy, Server, read
from allocator.model.errors import AllocatorError, Unauthorized, Unavailable
from allocator.model.messages import Event, Receipt

log = logging.getLogger("allocator")

LINGER = 0.05  # seconds for a batch to gather
LATE = 1.0  # an event that has waited longer says when it happened
SEND_TIMEOUT = 5.0
LONGEST_PAUSE = 10.0
EXIT_PATIENCE = 5.0
SENDER = "allocator-events"


class Waiting(NamedTuple):
    event: Event
    since: float  # by the monotonic clock


def _exiting() -> bool:
    """Whether senders are all that keeps the process alive."""
    return not threading.main_thread().is_alive() and not any(
        thread.is_alive() and not thread.daemon and thread.name != SENDER for thread in threading.enumerate()
    )


class Outbox:
    """A bounded queue that a thread empties in order. An event leaves it when the server has answered for it.

    The thread lives only while events wait, and is no daemon. So Python waits for it at exit, even in a
    `multiprocessing` child, where `atexit` does not run.
    """

    def __init__(self, server: Server, capacity: int) -> None:
        self.dropped = 0
        self._server = server
        self._pool = Pool(server)
        self._capacity = capacity
        self._queue: deque[Waiting] = deque()
        self._changed = threading.Condition()
        self._settled = 0  # how many have left the queue
        self._sending = self._failing = self._overflowed = self._hurry = False
        self._refusal: AllocatorError | None = None

    def add(self, event: Event) -> bool:
        waiting = Waiting(event, time.monotonic())
        with self._changed:
            while len(self._queue) >= self._capacity:
                if self._failing:
                    if not self._overflowed:
                        log.error("Dropping new events: %d are waiting for the server", self._capacity)
                    self._overflowed = True
                    self.dropped += 1
                    return False
                self._changed.wait()
            self._queue.append(waiting)
            idle, self._sending = not self._sending, True
        if idle and _exiting():  # called from an `atexit` hook, when Python no longer waits for threads
            self._run()
        elif idle:
            threading.Thread(target=self._run, name=SENDER, daemon=False).start()
        return True

    def flush(self, timeout: float) -> bool:
        """Waits for the events added so far, as long as some get through every `timeout` seconds."""
        with self._changed:
            goal = self._settled + len(self._queue)
            self._hurry = self._settled < goal
            self._changed.notify_all()
            seen = -1
            while seen < self._settled < goal:
                seen = self._settled
                self._changed.wait_for(lambda: self._settled > seen, timeout)  # noqa: B023
            refusal, self._refusal = self._refusal, None
            if refusal:
                raise refusal
            return self._settled >= goal

    def close(self, timeout: float) -> bool:
        try:
            return self.flush(timeout)
        finally:
            self._abandon()
            self._pool.close()

    def _abandon(self) -> None:
        with self._changed:
            if lost := len(self._queue):
                log.error("Gave up on %d events that %s did not acknowledge", lost, self._server.url)
                self.dropped += lost
                self._settle(lost)

    def _settle(self, count: int) -> None:
        for _ in range(count):
            self._queue.popleft()
        self._settled += count
        self._changed.notify_all()

    def _run(self) -> None:
        pause, backoff, give_up = LINGER, LINGER, None
        while True:
            self._rest(pause)
            with self._changed:
                batch, start = list(islice(self._queue, self._server.batch_size)), self._settled
                if not batch:
                    self._sending = self._hurry = False
                    return
            try:
                self._deliver(batch, start)
            except Unavailable as error:
                with self._changed:
                    if not self._failing:
                        log.warning("Events are kept and will be sent again: %s", error)
                    self._failing = True
                    self._changed.notify_all()
                backoff = min(2 * backoff, LONGEST_PAUSE)
                asked = error.retry_after if isinstance(error, Busy) else 0
                pause = max(backoff * random.uniform(0.5, 1), min(asked, LONGEST_PAUSE))
                if _exiting():
                    give_up = give_up or time.monotonic() + EXIT_PATIENCE
                    if time.monotonic() > give_up:
                        self._abandon()
            else:
                self._failing = self._overflowed = False
                backoff, give_up = LINGER, None
                pause = LINGER if len(batch) < self._server.batch_size else 0

    def _rest(self, seconds: float) -> None:
        """Sleeps, though only briefly when someone is waiting for the events."""
        until = time.monotonic() + seconds
        with self._changed:
            while not self._hurry and (left := until - time.monotonic()) > 0:
                self._changed.wait(min(left, 0.25))
                if _exiting():
                    break
            # While the server fails, one flush earns one early try.
            self._hurry = self._hurry and not self._failing

    def _deliver(self, batch: list[Waiting], start: int) -> None:
        """Sends a batch that begins at position `start`. A refused one is halved to find the culprits."""
        refusal = None
        try:
            request = self._server.request("POST", "/v1/events", self._dated(batch), SEND_TIMEOUT)
            read(self._pool.send(request), Receipt)
        except Unavailable:
            raise
        except AllocatorError as error:
            if len(batch) > 1 and not isinstance(error, Unauthorized):
                half = len(batch) // 2
                self._deliver(batch[:half], start)
                self._deliver(batch[half:], start + half)
                return
            refusal = type(error)(f"{len(batch)} event(s) refused, from {batch[0].event.event!r}: {error}")
            log.error("%s", refusal)
        with self._changed:
            if self._settled == start:  # else `close` gave up on them meanwhile
                self.dropped += len(batch) if refusal else 0
                self._refusal = self._refusal or refusal
                self._settle(len(batch))

    def _dated(self, batch: list[Waiting]) -> list[Event]:
        if not self._server.trusted or time.monotonic() - batch[0].since < LATE:
            return [event for event, _ in batch]
        now, tick = self._server_time(), time.monotonic()
        return [
            event
            if event.timestamp
            else msgspec.structs.replace(event, timestamp=now - timedelta(seconds=tick - since))
            for event, since in batch
        ]

    def _server_time(self) -> datetime:
        """Our clock, pulled to within the server's. Left behind, it would date events before enrolment."""
        response = self._pool.send(self._server.request("GET", "/healthz", timeout=SEND_TIMEOUT))
        now = datetime.now(UTC)
        try:
            date = parsedate_to_datetime(response.headers.get("Date", "")).replace(tzinfo=UTC)
        except ValueError:
            return now
        # The header is in whole seconds, and is renewed once a second.
        return min(max(now, date), date + timedelta(seconds=2))
