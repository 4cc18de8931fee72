"""Creating and replacing experiments."""

import secrets

from msgspec import UNSET
from msgspec.structs import replace

from allocator.model import layers
from allocator.model.errors import Conflict, Invalid, Outdated
from allocator.model.experiment import Experiment
from allocator.model.revisions import change_to_results, changed_fields, describe, frozen_change
from allocator.model.run import Epoch, Run, Span
from allocator.model.segments import EVERYONE
from allocator.model.stored_formats import FORMAT
from allocator.service.analysis import jobs
from allocator.service.analysis.pool import Analyst
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.lifecycle import Lifecycle, with_state
from allocator.service.experiments.prepared import PreparedRun
from allocator.store.keys import buckets_for

MOST_EXPERIMENTS = 5000  # that are not archived


def _bare(document: Experiment) -> Experiment:
    """Without the fields that a run keeps for itself."""
    return replace(document, key=None, state=None, winner=None, traffic=None)


def _check_tags(old: PreparedRun | None, if_match: str | None, if_none_match: str | None) -> None:
    def matches(header: str) -> bool:
        # A proxy that compresses marks tags as weak.
        tags = {tag.strip().removeprefix("W/") for tag in header.split(",")}
        return old is not None and bool(tags & {"*", old.run.etag})

    if if_match is not None and not matches(if_match):
        raise Outdated("`If-Match` does not match: the experiment has changed since it was read")
    if if_none_match is not None and matches(if_none_match):
        raise Outdated("`If-None-Match` matches: an experiment with this `key` exists")


class Definitions:
    def __init__(self, cache: ExperimentCache, lifecycle: Lifecycle, analyst: Analyst) -> None:
        self._cache, self._lifecycle, self._analyst = cache, lifecycle, analyst

    async def put(
        self, key: str, document: Experiment, if_match: str | None = None, if_none_match: str | None = None
    ) -> tuple[Run, bool]:
        """The run, and whether it was created."""
        if document.key not in (None, key):
            raise Invalid(f"`key` is {document.key!r} in the body and {key!r} in the path")
        if any(metric.is_filtered for metric in document.metrics):
            raise Conflict("`where`, `after`, `window_start` and `scope` need a journal: give `--journal`")
        if document.exclusions:
            raise Conflict("`exclude` needs a journal: start the server with `--journal`")
        if any(variant.disabled is not UNSET for variant in document.variants):
            raise Invalid("a variant's `disabled` is no part of a definition: use `disable` and `enable`")
        while True:
            await self._cache.refresh()
            old = self._cache.runs.get(key)
            _check_tags(old, if_match, if_none_match)
            # Two experiments must not claim the same free part of a layer.
            version = self._cache.installation.version if document.layer else None
            spans = self._spans(key, document, old)
            if old is None:
                new = await self._created(key, document, spans)
                if await self._lifecycle.write(None, new, "Created", version=version):
                    return new, True
            elif revised := await self._revise(old, document, spans, version):
                return revised, False

    def _spans(self, key: str, document: Experiment, old: PreparedRun | None) -> list[Span]:
        layer = document.layer
        if layer is None or (old and old.stopped):
            return []
        members = {
            member: self._cache.runs[member].run.layer_spans
            for member in self._cache.layers.get(layer.key, [])
        }
        held = members.pop(key, [])
        return layers.claim(layer, held, [span for spans in members.values() for span in spans])

    async def _created(self, key: str, document: Experiment, spans: list[Span]) -> Run:
        if document.state not in (None, "running", "paused") or document.winner is not None:
            raise Invalid("the `state` of a new experiment is running or paused, and it has no `winner`")
        unarchived = sum(prepared.run.state != "archived" for prepared in self._cache.runs.values())
        if unarchived >= MOST_EXPERIMENTS:
            raise Conflict(f"there are {MOST_EXPERIMENTS:,} experiments already: archive or delete some")
        now = self._cache.now()
        return Run(
            format=FORMAT,
            key=key,
            id=await self._cache.store.experiments.new_id(),
            salt=secrets.token_hex(8),
            buckets=buckets_for(document.expected_subjects),
            created_at=now,
            experiment=_bare(document),
            state=document.state or "running",
            traffic=1.0 if document.traffic is None else document.traffic,
            epoch=Epoch(0, now, document.starting_weights(), document.policy.by),
            layer_spans=spans,
            started_at=None if document.state == "paused" else now,
        )

    async def _revise(
        self, old: PreparedRun, document: Experiment, spans: list[Span], version: int | None
    ) -> Run | None:
        """None if the run changed meanwhile."""
        run, now = old.run, self._cache.now()
        state = document.state or run.state
        if state != run.state and (old.stopped or state not in ("running", "paused")):
            raise Conflict(
                f"`state` is {run.state}, and cannot be set to {state} here: stop and archive are final"
            )
        if document.winner not in (None, run.winner):
            raise Conflict("`winner` is set by stopping the experiment")

        traffic = run.traffic if document.traffic is None else document.traffic
        new = replace(run, experiment=_bare(document), traffic=traffic, layer_spans=spans)
        if run.state == "archived" and (change := change_to_results(run.experiment, new.experiment)):
            raise Conflict(f"{change} cannot change once an experiment is archived: its results are final")
        if run.state == "archived":
            # The same test may be written with or without the default `mde`, and the two give up differently.
            new = replace(new, experiment=replace(new.experiment, analysis=run.experiment.analysis))
        if old.stopped and len(new.experiment.metrics) > len(run.experiment.metrics):
            raise Conflict(
                "`metrics` cannot be appended once an experiment is stopped: they would cover nobody"
            )
        if now < new.ends_at and not old.stopped:
            new = replace(new, enrolment_ended_at=None)
        frozen = frozen_change(run.experiment, new.experiment)
        if buckets_for(document.expected_subjects) > run.buckets:
            frozen = frozen or "`expected_subjects` cannot grow"
        if frozen:
            if not await self._sealed(old, frozen):
                return None
            new = replace(
                new,
                buckets=buckets_for(document.expected_subjects),
                first_epoch=run.epoch.number + 1,
                since={},
                announced=[],
                segment_values={},
                sealed_at=None,
            ).next_epoch({EVERYONE: document.starting_weights()}, now)
        else:
            new = await self._reweighted(run, new, now)
        if state != run.state:
            # One write stores one epoch.
            new = replace(
                with_state(new, state, now), **({} if new.epoch == run.epoch else {"epoch": new.epoch})
            )

        if not changed_fields(run.document(), new.document()):
            await self._lifecycle.confirm()
            return run
        new = replace(new, revision=run.revision + 1)
        written = await self._lifecycle.write(
            old, new, describe(run.document(), new.document()), version=version
        )
        return new if written else None

    async def _sealed(self, old: PreparedRun, change: str) -> bool:
        """Whether the run has no subjects and is sealed, which keeps new ones out while it is redefined.

        An empty run that is not yet sealed is sealed now, and the caller tries again.
        """
        run = old.run
        if run.sealed_at is not None:
            await self._lifecycle.confirm()
        if old.stopped or (await self._cache.store.shards.progress([run.id]))[run.id].subjects:
            if run.sealed_at is not None:
                await self._lifecycle.write(old, replace(run, sealed_at=None))
            raise Conflict(
                f"{change} once {'an experiment is stopped' if old.stopped else 'subjects are enrolled'}. "
                "Create a new experiment under another key, or delete this one and its data first."
            )
        if run.sealed_at is None:
            await self._lifecycle.write(old, replace(run, sealed_at=self._cache.now()))
        return run.sealed_at is not None

    async def _reweighted(self, run: Run, new: Run, now: float) -> Run:
        """Open an epoch if the weights change, or for appended metrics, which cover it and later ones."""
        before, after = run.experiment, new.experiment
        appended = {metric.key: run.epoch.number + 1 for metric in after.metrics[len(before.metrics) :]}
        new = replace(new, since=run.since | appended)
        if run.stopped_at is not None:
            return new
        weights = run.weights()
        if not after.policy.is_bandit:
            weights = {EVERYONE: after.starting_weights()}
        elif (after.policy, after.starting_weights()) != (before.policy, before.starting_weights()):
            weights = await self._analyst.run(jobs.weights_under, run.key, after)
        moved = weights != run.weights() or after.policy.by != run.epoch.by
        return new.next_epoch(weights, now) if moved or appended else new
