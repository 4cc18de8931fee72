"""Who has asked for a variant while there is a holdout, on their way to the journal.

Enrolments cannot say: nobody who is held out has one. So entering has a path of its own, on which nothing
depends on what the subject was served, on its records, or on whether it is held out.
"""

from collections.abc import Iterable

from allocator.model.errors import Unavailable
from allocator.model.subject_ids import handle_of, source_of
from allocator.service.background import BackgroundWriter
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.ingest.choice import AssignJob
from allocator.store.codec import milliseconds
from allocator.store.journal_rows import DRAW_SHIFT, EntrantRow, subject_of

# A worker remembers whom it has noted, only to keep the journal small: a subject's first row is what counts.
REMEMBERED, REMEMBERED_SECONDS = 100_000, 3600
ROWS_A_CALL = 500
PAUSE_SECONDS, RETRY_SECONDS = 0.05, 1.0


class Entrants:
    def __init__(self, cache: ExperimentCache) -> None:
        self._cache = cache
        self._noted: set[bytes] = set()
        self._noted_under: object = None
        self._unwritten: list[tuple[bytes, EntrantRow]] = []  # the rows lack their subjects and draws
        self._writer = BackgroundWriter(self._write_all)

    def note(self, jobs: Iterable[AssignJob], now: float) -> None:
        """Whatever became of the requests. Crawlers, forced variants and unknown experiments have no part."""
        installation, era, noted = self._cache.installation, len(self._cache.holdouts) - 1, self._noted
        under = installation.salt, installation.journal, installation.erasures, era, now // REMEMBERED_SECONDS
        if under != self._noted_under or len(noted) > REMEMBERED:
            noted.clear()
            self._noted_under = under
        time = milliseconds(now)
        for job in jobs:
            enrolment = job.choice and job.choice.enrolment
            if job.choice and not enrolment:
                continue
            # By its own handle, since whether a job has come to its anchor depends on its records.
            own = enrolment and not job.anchor
            handle = (
                enrolment.handle if enrolment and own else handle_of(installation.salt, job.request.subject)
            )
            if handle not in noted and len(self._unwritten) < REMEMBERED:
                noted.add(handle)
                source = source_of(installation.salt, job.caller.address, job.from_backend)
                self._unwritten.append((handle, EntrantRow(0, time, era, 0, source)))
        if self._unwritten:
            self._writer.wake()

    async def close(self) -> None:
        """Write what is left, unless Redis is away."""
        await self._writer.close()

    async def _write_all(self) -> None:
        pause = PAUSE_SECONDS
        while self._unwritten:
            await self._writer.pause(pause)
            try:
                await self._write_oldest()
                pause = 0 if len(self._unwritten) >= ROWS_A_CALL else PAUSE_SECONDS
            except Unavailable:
                if self._writer.closing.is_set():
                    return
                pause = RETRY_SECONDS

    async def _write_oldest(self) -> None:
        """They are kept if the call fails, since a second row does no harm."""
        cache = self._cache
        handles, rows = map(list, zip(*self._unwritten[:ROWS_A_CALL], strict=True))
        if cache.installation.linked:
            handles = await cache.store.links.anchors(handles)
        for row, handle in zip(rows, handles, strict=True):
            row.subject, row.draw = subject_of(handle), cache.holdout_draw(handle) >> DRAW_SHIFT
        if cache.journal:
            await cache.store.journal.add_entrants(cache.journal, rows, milliseconds(cache.now()))
        del self._unwritten[: len(rows)]
