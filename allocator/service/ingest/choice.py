"""Which variant a subject gets, as far as that can be said without asking Redis."""

from hmac import compare_digest

from allocator.model.access import Caller, Right
from allocator.model.errors import AllocatorError, Forbidden, Invalid
from allocator.model.messages import Assignment, AssignRequest
from allocator.model.segments import SegmentValue
from allocator.model.subject_ids import draws, handle_of, is_missing
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.prepared import PreparedRun, Split
from allocator.service.ingest.crawlers import is_crawler
from allocator.service.ingest.segment_rows import SegmentRows
from allocator.store.codec import RunCodec
from allocator.store.operations import Enrolment
from allocator.store.subjects import TAKEN

PREVIEW_SECONDS = 3600

Answer = Assignment | AllocatorError


class AssignJob:
    """One request. Until Redis replies, `outcome` is the answer for a subject without a record."""

    __slots__ = (
        "anchor",
        "batch",
        "caller",
        "discreet",
        "is_new",
        "outcome",
        "prepared",
        "request",
        "wants_row",
    )
    outcome: Answer
    prepared: PreparedRun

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
        self.jobs: list[AssignJob] = []
        self.epochs: set[tuple[PreparedRun, int]] = set()
        self.segment_values: dict[PreparedRun, list[SegmentValue]] = {}


def refusal(prepared: PreparedRun | None, request: AssignRequest, caller: Caller) -> AllocatorError | None:
    from_backend = Right.ASSIGN_AS_BACKEND in caller.rights
    if request.covariates is not None and not from_backend:
        return Forbidden("`covariates` needs the server token")
    if request.same_as is not None and Right.LINK_SUBJECTS not in caller.rights:
        return Forbidden("`same_as` needs the server token")
    if prepared is None:
        return None
    if prepared.server_only and not from_backend:
        return Forbidden(
            f"`experiment` {request.experiment!r} is server_only: assigning needs the server token"
        )
    if request.force is not None:
        if not from_backend and not compare_digest(
            (request.preview_key or "").encode(), prepared.run.preview_key.encode()
        ):
            return Forbidden("`force` needs a token or the experiment's `preview_key`")
        if request.force not in prepared.variant_numbers:
            return Invalid(
                f"`force` must be a variant of {request.experiment!r}, and {request.force!r} is not"
            )
    for key in request.covariates or ():
        if key not in prepared.codec.metric_numbers or prepared.run.experiment.metric(key).type == "ratio":
            return Invalid(
                f"`covariates` must name metrics of {request.experiment!r} that are no ratios, not {key!r}"
            )
    return None


def plan(cache: ExperimentCache, job: AssignJob, missing: Missing, rows: SegmentRows) -> Enrolment | None:
    """Set the job's outcome, and give the operation that may overrule it, if it needs one."""
    request = job.request
    prepared = cache.runs.get(request.experiment)
    if prepared is None:
        job.outcome = Assignment(request.experiment, None, None, "unknown_experiment", None)
        return None
    if prepared.server_only or request.force is not None or request.covariates is not None:
        if error := refusal(prepared, request, job.caller):
            job.outcome = error
            return None
        if request.force is not None:
            job.outcome = prepared.answer("forced", prepared.variant_numbers[request.force])
            return None
    caller, agent = job.caller, request.user_agent
    from_backend = Right.ASSIGN_AS_BACKEND in caller.rights
    if is_crawler(caller.user_agent, from_backend) if agent is None else is_crawler(agent):
        job.outcome = prepared.answer("bot", _shipped(prepared, request))
        return None
    if is_missing(request.subject):
        job.outcome = prepared.answer("anonymous", _shipped(prepared, request))
        return None

    installation = cache.installation
    # All of a subject's ids must agree on one handle for its draws and its record.
    handle = job.anchor or handle_of(installation.salt, request.subject)
    job.prepared = prepared
    follow = installation.linked and not job.anchor
    admitted = not (installation.holdout and cache.held_out(handle)) and (
        not prepared.screened or prepared.targets(request.attributes)
    )
    if not prepared.enrolling:
        if not prepared.stopped:
            job.outcome = prepared.answer("paused")
        elif admitted:
            job.outcome = prepared.answer("stopped", _shipped(prepared, request))
        else:
            job.outcome = prepared.answer("excluded")
        return prepared.codec, handle, b"", b"", follow, ()
    traffic_draw, variant_draw = draws(prepared.salt, handle)
    if (
        not admitted
        or traffic_draw >= prepared.traffic
        or (prepared.screened and not prepared.in_layer(handle))
    ):
        job.outcome = prepared.answer("excluded")
        return prepared.codec, handle, b"", b"", follow, ()

    split = prepared.split if request.epoch is None else _previewed(cache, prepared, request.epoch, missing)
    unseen: list[SegmentValue] = []
    segments = prepared.segments_of(request.attributes, unseen) if prepared.segments else b""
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
    job.outcome = prepared.answer("assigned" if request.record else "preview", variant, split.number)
    covariates = prepared.codec.covariates(request.covariates) if request.covariates and enrols else b""
    rivals = rivals_of(cache, prepared) if prepared.screened else ()
    return prepared.codec, handle, place if enrols else b"", covariates, follow, rivals


def settle(job: AssignJob, reply: int) -> None:
    """Overrule the outcome with what Redis found: a cell, or TAKEN.

    A caller without a token must not learn who took part. It gets the subject's variant, with the reason and
    the epoch that a subject without a record would have got.
    """
    prepared, planned, variant = job.prepared, job.outcome, 0
    if reply == TAKEN:
        job.outcome = prepared.answer("excluded")
    elif not prepared.stopped:
        epoch, variant = divmod(reply, prepared.codec.variants)
        job.outcome = prepared.answer("returning", variant, epoch)
    else:
        return
    if Right.ASSIGN_AS_BACKEND not in job.caller.rights and isinstance(planned, Assignment):
        job.discreet = prepared.answer(planned.reason, variant, planned.epoch)


def _shipped(prepared: PreparedRun, request: AssignRequest) -> int:
    """The winner, for all whom targeting admits: a crawler must index what people see. Else the control."""
    winner = prepared.run.winner
    return prepared.variant_numbers[winner] if winner and prepared.targets(request.attributes) else 0


def _ask_for_rows(
    job: AssignJob, handle: bytes, unseen: list[SegmentValue], missing: Missing, rows: SegmentRows
) -> bool:
    """Whether the subject must wait for new rows. It waits for others' too, so that they enrol first."""
    run, trusted = job.prepared.run, Right.ASSIGN_AS_BACKEND in job.caller.rights
    promised = missing.segment_values.get(job.prepared, [])
    for value in unseen:
        if not trusted:
            rows.vote(run, value, [handle, job.batch] if job.batch else [handle])
        if rows.earns_row(run, value, trusted, promised):
            promised = missing.segment_values[job.prepared] = [*promised, value]
    return bool(promised)


def rivals_of(cache: ExperimentCache, prepared: PreparedRun) -> list[RunCodec]:
    """Shares of a layer can change hands, so only the others' records can tell that a subject is free."""
    layer, runs = prepared.run.experiment.layer, cache.runs
    members = cache.layers.get(layer.key, []) if layer and prepared.enrolling else []
    return [runs[key].codec for key in members if key != prepared.run.key]


def _previewed(cache: ExperimentCache, prepared: PreparedRun, number: int, missing: Missing) -> Split | None:
    """The epoch that a preview named if it may still enrol, else the open one. None if not known yet."""
    if number == prepared.split.number or number < prepared.run.first_epoch:
        return prepared.split
    if number not in prepared.earlier:
        missing.epochs.add((prepared, number))
        return None
    earlier = prepared.earlier[number]
    if not earlier or cache.now() - earlier[1] > PREVIEW_SECONDS:
        return prepared.split
    # A late enrolment would make a matured epoch immature again, so use it only where the variant needs it.
    return prepared.split if earlier[0].draws_like(prepared.split) else earlier[0]
