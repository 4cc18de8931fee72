"""Which variant a subject gets, as far as that can be said without asking Redis."""

from hmac import compare_digest

from allocator.model.errors import AllocatorError, Forbidden, Invalid
from allocator.model.ids import is_missing
from allocator.model.messages import Assignment, AssignRequest
from allocator.model.segments import SegmentValue
from allocator.model.subjects import draws, handle_of
from allocator.service.caller import Caller
from allocator.service.catalog import Catalog
from allocator.service.crawlers import is_crawler
from allocator.service.live import Live, Split
from allocator.service.segment_rows import SegmentRows
from allocator.store.layout import Layout
from allocator.store.operations import Enrolment
from allocator.store.subjects import TAKEN

PREVIEW_SECONDS = 3600

Outcome = Assignment | AllocatorError


class Job:
    """One request. Until Redis replies, `outcome` is the answer for a subject without a record."""

    __slots__ = ("anchor", "batch", "caller", "discreet", "is_new", "live", "outcome", "request", "wants_row")
    outcome: Outcome
    live: Live

    def __init__(self, request: AssignRequest, caller: Caller, batch: object = None) -> None:
        self.request, self.caller = request, caller
        self.batch = batch  # the same for all the jobs that were sent together
        self.wants_row = False  # it brings a segment value that has none
        self.is_new = False  # it wants a row, and was looked up and found to have no record
        self.anchor: bytes | None = None  # of a linked subject, once none of its ids proved to be enrolled
        self.discreet: Assignment | None = (
            None  # given instead of an outcome that says too much: see `settle`
        )


class Missing:
    """What must be fetched or stored before some jobs can be planned."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.epochs: set[tuple[Live, int]] = set()
        self.segment_values: dict[Live, list[SegmentValue]] = {}


def refusal(live: Live | None, request: AssignRequest, caller: Caller) -> AllocatorError | None:
    if not caller.role:
        for field in ("covariates", "same_as"):
            if getattr(request, field) is not None:
                return Forbidden(f"`{field}` needs the server token")
    if live is None:
        return None
    if live.server_only and not caller.role:
        return Forbidden(
            f"`experiment` {request.experiment!r} is server_only: assigning needs the server token"
        )
    if request.force is not None:
        if not caller.role and not compare_digest(
            (request.preview_key or "").encode(), live.run.preview_key.encode()
        ):
            return Forbidden("`force` needs a token or the experiment's `preview_key`")
        if request.force not in live.variant_numbers:
            return Invalid(
                f"`force` must be a variant of {request.experiment!r}, and {request.force!r} is not"
            )
    for key in request.covariates or ():
        if key not in live.layout.metric_numbers or live.run.experiment.metric(key).type == "ratio":
            return Invalid(
                f"`covariates` must name metrics of {request.experiment!r} that are no ratios, not {key!r}"
            )
    return None


def plan(catalog: Catalog, job: Job, missing: Missing, rows: SegmentRows) -> Enrolment | None:
    """Set the job's outcome, and give the operation that may overrule it, if it needs one."""
    request = job.request
    live = catalog.runs.get(request.experiment)
    if live is None:
        job.outcome = Assignment(request.experiment, None, None, "unknown_experiment", None)
        return None
    if live.server_only or request.force is not None or request.covariates is not None:
        if error := refusal(live, request, job.caller):
            job.outcome = error
            return None
        if request.force is not None:
            job.outcome = live.answer("forced", live.variant_numbers[request.force])
            return None
    caller, agent = job.caller, request.user_agent
    if is_crawler(caller.user_agent, caller.role) if agent is None else is_crawler(agent):
        job.outcome = live.answer("bot", _shipped(live, request))
        return None
    if is_missing(request.subject):
        job.outcome = live.answer("anonymous", _shipped(live, request))
        return None

    installation = catalog.installation
    # All of a subject's ids must agree on one handle for its draws and its record.
    handle = job.anchor or handle_of(installation.salt, request.subject)
    job.live = live
    follow = installation.linked and not job.anchor
    admitted = not (installation.holdout and catalog.held_out(handle)) and (
        not live.screened or live.targets(request.attributes)
    )
    if not live.enrolling:
        if not live.stopped:
            job.outcome = live.answer("paused")
        elif admitted:
            job.outcome = live.answer("stopped", _shipped(live, request))
        else:
            job.outcome = live.answer("excluded")
        return live.layout, handle, b"", b"", follow, ()
    traffic_draw, variant_draw = draws(live.salt, handle)
    if not admitted or traffic_draw >= live.traffic or (live.screened and not live.in_layer(handle)):
        job.outcome = live.answer("excluded")
        return live.layout, handle, b"", b"", follow, ()

    split = live.split if request.epoch is None else _previewed(catalog, live, request.epoch, missing)
    unseen: list[SegmentValue] = []
    segments = live.segments_of(request.attributes, unseen) if live.segments else b""
    enrols = request.record
    if unseen and enrols and not job.is_new:
        # Only a subject without a record may earn a row, so this round trip only looks.
        job.wants_row, enrols = True, False
    if split is None or (unseen and enrols and _ask_for_rows(job, handle, unseen, missing, rows)):
        missing.jobs.append(job)
        return None
    if segments and (request.epoch is not None or not request.record):
        segments = split.as_previewed(segments)
    variant, place = split.choose(variant_draw, segments)
    job.outcome = live.answer("assigned" if request.record else "preview", variant, split.number)
    covariates = live.layout.covariates(request.covariates) if request.covariates and enrols else b""
    rivals = rivals_of(catalog, live) if live.screened else ()
    return live.layout, handle, place if enrols else b"", covariates, follow, rivals


def settle(job: Job, reply: int) -> None:
    """Overrule the outcome with what Redis found: a cell, or TAKEN.

    A caller without a token must not learn who took part. It gets the subject's variant, with the reason and
    the epoch that a subject without a record would have got.
    """
    live, planned, variant = job.live, job.outcome, 0
    if reply == TAKEN:
        job.outcome = live.answer("excluded")
    elif not live.stopped:
        epoch, variant = divmod(reply, live.layout.variants)
        job.outcome = live.answer("returning", variant, epoch)
    else:
        return
    if not job.caller.role and isinstance(planned, Assignment):
        job.discreet = live.answer(planned.reason, variant, planned.epoch)


def _shipped(live: Live, request: AssignRequest) -> int:
    """The winner, for all whom targeting admits: a crawler must index what people see. Else the control."""
    winner = live.run.winner
    return live.variant_numbers[winner] if winner and live.targets(request.attributes) else 0


def _ask_for_rows(
    job: Job, handle: bytes, unseen: list[SegmentValue], missing: Missing, rows: SegmentRows
) -> bool:
    """Whether the subject must wait for new rows. It waits for others' too, so that they enrol first."""
    run, trusted = job.live.run, bool(job.caller.role)
    promised = missing.segment_values.get(job.live, [])
    for value in unseen:
        if not trusted:
            rows.vote(run, value, [handle, job.batch] if job.batch else [handle])
        if rows.earns_row(run, value, trusted, promised):
            promised = missing.segment_values[job.live] = [*promised, value]
    return bool(promised)


def rivals_of(catalog: Catalog, live: Live) -> list[Layout]:
    """Shares of a layer can change hands, so only the others' records can tell that a subject is free."""
    layer, runs = live.run.experiment.layer, catalog.runs
    members = catalog.layers.get(layer.key, []) if layer and live.enrolling else []
    return [runs[key].layout for key in members if key != live.run.key]


def _previewed(catalog: Catalog, live: Live, number: int, missing: Missing) -> Split | None:
    """The epoch that a preview named if it may still enrol, else the open one. None if not known yet."""
    if number == live.split.number or number < live.run.first_epoch:
        return live.split
    if number not in live.earlier:
        missing.epochs.add((live, number))
        return None
    earlier = live.earlier[number]
    if not earlier or catalog.now() - earlier[1] > PREVIEW_SECONDS:
        return live.split
    # A late enrolment would make a matured epoch immature again, so use it only where the variant needs it.
    return live.split if earlier[0].draws_like(live.split) else earlier[0]
