"""Changes to a run's life: each reads the run, and writes it back unless someone else got there first."""

from collections.abc import Callable
from time import monotonic

from msgspec.structs import replace

from allocator.model.errors import Conflict, Invalid
from allocator.model.experiment import MOST_SEGMENT_VALUES, State
from allocator.model.listing import Change, Page, Summary
from allocator.model.run import Run
from allocator.model.segments import SegmentValue
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.prepared import PreparedRun
from allocator.service.webhooks import announcement
from allocator.store.codec import CELLS, Cells

SWEEP_SECONDS = 1.0  # what a request frees itself; the monitor does the rest


def with_state(run: Run, state: State, now: float) -> Run:
    """Pause or resume."""
    if state == "running" and run.enrolment_ended_at and run.stopped_at is None:
        raise Conflict(f"`ends_after` has ended the enrolment of {run.key!r}: set a later one to go on")
    if run.state == state:
        return run
    if run.stopped_at is not None:
        raise Conflict(
            f"{run.key!r} is {run.state}, which is final: start a new experiment under another key"
        )
    return replace(run, state=state, started_at=run.started_at or now).next_epoch(run.weights(), now)


def stopped(run: Run, winner: str | None, now: float) -> Run:
    if winner is not None and winner not in run.experiment.variant_keys:
        raise Invalid(f"`winner` must be a variant of {run.key!r}, and {winner!r} is not")
    # Stopping again changes only what is served: that is how a shipped winner is rolled back.
    if run.stopped_at is not None:
        return replace(run, winner=winner)
    return replace(run, state="stopped", winner=winner, stopped_at=now, layer_spans=[], sealed_at=None)


def archived(run: Run, now: float) -> Run:
    if run.stopped_at is None:
        raise Conflict(f"{run.key!r} is {run.state}: stop it before archiving")
    return run if run.state == "archived" else replace(run, state="archived", archived_at=now)


def stop_message(run: Run, stopped_by: str, now: float) -> dict[str, str]:
    summary = f"{stop_text(run.winner)}."
    data = {"winner": run.winner, "stopped_by": stopped_by, "summary": summary}
    return announcement(run, f"stopped {run.revision}", "experiment.stopped", now, **data)


def stop_text(winner: str | None) -> str:
    return f"Stopped, serving {'the control' if winner is None else winner}"


class Lifecycle:
    def __init__(self, cache: ExperimentCache) -> None:
        self._cache, self._store = cache, cache.store

    async def get(self, key: str) -> Run:
        await self._cache.refresh()
        return self._cache.require(key).run

    async def log(self, key: str) -> list[Change]:
        return await self._store.experiments.log((await self.get(key)).id)

    async def page(self, state: State | None, after: str, limit: int) -> Page:
        await self._cache.refresh()
        cached = self._cache.runs
        keys = sorted(key for key in cached if key > after and state in (None, cached[key].run.state))
        runs = [cached[key].run for key in keys[:limit]]
        ids = [run.id for run in runs]
        progress = await self._store.shards.progress(ids)
        summaries = await self._store.experiments.summaries(ids)
        entries = [
            Summary(
                key=run.key,
                description=run.experiment.description,
                state=run.state,
                policy=run.experiment.policy.type,
                subjects=progress[run.id].subjects,
                leader=summary.leader,
                decision=summary.decision,
                alarms=summary.alarms,
                serving=(run.winner or run.experiment.variants[0].key) if run.stopped_at else None,
            )
            for run, summary in zip(runs, summaries, strict=True)
        ]
        return Page(entries, runs[-1].key if len(keys) > limit else None)

    async def write(
        self,
        old: PreparedRun | None,
        new: Run | None,
        text: str | None = None,
        *,
        fence: bool = True,
        version: int | None = None,
        messages: dict[str, str] | None = None,
    ) -> bool:
        """False if `old` is no longer current. With `fence`, no worker counts by `old` once this returns."""
        if new and Cells(new).of_epoch(new.epoch.number).stop > CELLS:
            raise Conflict(
                f"{new.key!r} has had all the epochs that it can hold: stop it, and start a new one"
            )
        written = await self._store.experiments.write(
            old.run if old else None,
            new,
            old.serial if old else 0,
            fence=fence,
            version=version,
            log=Change(self._cache.now(), text) if text else None,
            messages=messages,
        )
        if written is not None and fence:
            await self._store.shards.fence(written)
        return written is not None

    async def confirm(self) -> None:
        """Fence the shards at the stored version. Whoever stored it may have died before doing so."""
        await self._store.shards.fence(self._cache.installation.version)

    async def _change(self, key: str, edit: Callable[[Run, float], Run], text: str) -> Run:
        while True:
            await self._cache.refresh()
            old = self._cache.require(key)
            new = edit(old.run, self._cache.now())
            if new == old.run:
                await self.confirm()
                return new
            new = replace(new, revision=new.revision + 1)
            stops = (new.stopped_at, new.winner) != (old.run.stopped_at, old.run.winner)
            messages = stop_message(new, "operator", self._cache.now()) if stops else None
            if await self.write(old, new, text, messages=messages):
                return new

    async def pause(self, key: str) -> Run:
        return await self._change(key, lambda run, now: with_state(run, "paused", now), "Paused")

    async def resume(self, key: str) -> Run:
        return await self._change(key, lambda run, now: with_state(run, "running", now), "Resumed")

    async def stop(self, key: str, winner: str | None) -> Run:
        return await self._change(key, lambda run, now: stopped(run, winner, now), stop_text(winner))

    async def archive(self, key: str) -> Run:
        run = await self._change(key, archived, "Archived")
        await self.sweep(SWEEP_SECONDS, run.id)
        return run

    async def delete(self, key: str) -> None:
        while True:
            await self._cache.refresh()
            old = self._cache.require(key)
            if await self.write(old, None):
                return await self.sweep(SWEEP_SECONDS, old.run.id)

    async def sweep(self, seconds: float, run_id: str = "") -> None:
        """Free what deleted and archived runs left, for about this long."""
        deadline = monotonic() + seconds
        garbage = await self._store.shards.garbage()
        if garbage:
            # A worker that still counted for such a run would make keys again where they have been freed.
            await self._cache.refresh()
            await self.confirm()
        for entry, left in garbage.items():
            while left and monotonic() < deadline and run_id in ("", entry.split(":")[0]):
                left = await self._store.shards.sweep(entry, left)

    async def set_holdout(self, share: float) -> None:
        await self._store.shards.fence(await self._store.experiments.set_state(holdout=repr(share)))

    async def add_segment_values(self, key: str, values: list[SegmentValue]) -> None:
        """One attempt: the caller plans again, and comes back if a value is still unseen."""
        old = self._cache.runs.get(key)
        if old is None:
            return
        known = {attribute: list(seen) for attribute, seen in old.run.segment_values.items()}
        for attribute, value in values:
            seen = known.setdefault(attribute, [])
            if value and value not in seen and len(seen) < MOST_SEGMENT_VALUES:
                seen.append(value)
        await self.write(old, replace(old.run, segment_values=known), fence=False)
        await self._cache.refresh()
