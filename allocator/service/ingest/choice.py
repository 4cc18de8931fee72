"""Which variant a subject gets, as far as that can be said without asking Redis."""

from hmac import compare_digest

from msgspec import Struct
from msgspec.structs import replace

from allocator.model.access import Caller, Right
from allocator.model.errors import AllocatorError, Conflict, Forbidden, Invalid, Unavailable
from allocator.model.flags import FlagType
from allocator.model.messages import Assignment, AssignRequest, Reason
from allocator.model.segments import SegmentValue
from allocator.model.subject_ids import draws, handle_of, is_missing, source_of
from allocator.service.experiments.cache import ExperimentCache
from allocator.service.experiments.prepared import PreparedRun, Split
from allocator.service.ingest.crawlers import is_crawler
from allocator.service.ingest.segment_rows import SegmentRows
from allocator.store.codec import GROUP_AT, RunCodec, milliseconds
from allocator.store.journal_rows import EnrolmentRow, unpack_subject
from allocator.store.operations import Enrolment
from allocator.store.subjects import ABSENT, TAKEN

# A subject that previewed an epoch keeps that variant for this long after the epoch has closed.
PREVIEW_SECONDS = 3600

Answer = Assignment | AllocatorError


class Choice(Struct, gc=False):
    """The answer for a subject without a record, and the operation that finds out whether it has one."""

    answer: Answer
    prepared: PreparedRun | None = None
    enrolment: Enrolment | None = None
    wants_row: bool = False  # it brings a segment value that has no row yet
    excluded_by: str = ""  # a key of `TURNED_AWAY`

    @property
    def writes(self) -> bool:
        """Whether anything is to be stored for a subject without a record."""
        enrolment = self.enrolment
        return self.wants_row or bool(enrolment and (enrolment.place or enrolment.row))


class AssignJob(Struct):
    """One request, and what is known of it so far."""

    request: AssignRequest
    caller: Caller
    from_backend: bool
    from_crawler: bool  # by the header, which a request's own `user_agent` replaces
    batch: object = None  # the same for all the jobs that were sent together
    choice: Choice | None = None
    is_new: bool = False  # it wants a row, and was looked up and found to have no record
    anchor: bytes | None = None  # of a linked subject, once its other ids have been looked up
    outcome: Answer | None = None  # where Redis has overruled the choice
    discreet: Assignment | None = None  # said in place of an outcome that would tell too much

    def settle(self, reply: int) -> bool:
        assert self.choice
        if reply != ABSENT:
            self._overrule(self.choice, reply)
        elif self.choice.wants_row and not self.is_new:
            self.is_new = True
            return False
        return True

    def _overrule(self, choice: Choice, reply: int) -> None:
        """Answer with what Redis found: a cell, or TAKEN.

        A caller without a token must not learn who took part. It gets the subject's variant, with the reason
        and the epoch that a subject without a record would have got.
        """
        prepared, variant = choice.prepared, 0
        assert prepared
        if reply == TAKEN:
            self.outcome = prepared.answer("excluded")
        elif prepared.stopped:
            return
        else:
            epoch, variant = prepared.codec.cells.split(reply)
            self.outcome = prepared.answer("returning", variant, epoch)
        if not self.from_backend and isinstance(choice.answer, Assignment):
            reason = "assigned" if choice.answer.reason == "disabled" else choice.answer.reason
            self.discreet = prepared.answer(reason, variant, choice.answer.epoch)

    def fail(self, error: Unavailable) -> None:
        self.outcome = error


class Chooser:
    """Chooses for the jobs of one round trip, and notes what is missing for those that must wait."""

    def __init__(self, cache: ExperimentCache, rows: SegmentRows) -> None:
        self._cache, self._installation, self._rows = cache, cache.installation, rows
        self._subject: str | int | None = None  # the last one, and its handle
        self._handle = b""
        self.missing_epochs: set[tuple[PreparedRun, int]] = set()
        self.new_rows: dict[PreparedRun, list[SegmentValue]] = {}

    def choose(self, job: AssignJob) -> Choice | None:
        """None if the job must wait for one of `missing_epochs` or `new_rows`."""
        request, cache, installation = job.request, self._cache, self._installation
        prepared = cache.runs.get(request.experiment) or previewed_draft(cache, request, job.caller)
        if prepared is None:
            return Choice(Assignment(request.experiment, None, None, "unknown_experiment", None))
        if (
            prepared.server_only
            or request.force is not None
            or request.covariates is not None
            or request.flag
        ):
            if error := refusal(prepared, request, job.caller):
                return Choice(error)
            if request.force is not None:
                return Choice(prepared.answer("forced", prepared.variant_numbers[request.force]))
        if job.from_crawler if request.user_agent is None else is_crawler(request.user_agent):
            return Choice(_not_drawn(prepared, job, "bot", _shipped(prepared, request)))
        if request.subject != self._subject:  # a page asks for one subject many times
            if is_missing(request.subject):
                return Choice(_not_drawn(prepared, job, "anonymous", _shipped(prepared, request)))
            self._subject, self._handle = request.subject, handle_of(installation.salt, request.subject)

        # Whoever is not to be enrolled is still looked up, because a record overrules all that follows.
        # All of a subject's ids must agree on one handle for its draws and its record.
        handle = job.anchor or self._handle
        follow_links = installation.linked and not job.anchor
        counters = prepared.counters if request.covariates else prepared.cells
        enrolment = Enrolment(prepared.codec, handle, counters, follow_links)
        held_out = installation.holdout and cache.held_out(handle, prepared.run)
        admitted = not held_out and (prepared.targeting is None or prepared.targets(request.attributes))
        if not prepared.enrolling:
            return Choice(_without_enrolling(prepared, job, handle, admitted), prepared, enrolment)
        traffic_draw, variant_draw = draws(prepared.salt, handle)
        if (
            not admitted
            or traffic_draw >= prepared.traffic
            or (prepared.layered and not prepared.in_layer(handle))
        ):
            if admitted:
                cause = "traffic" if traffic_draw >= prepared.traffic else "layer"
            else:
                cause = "holdout" if held_out else "targeting"
            return Choice(_not_drawn(prepared, job, "excluded"), prepared, enrolment, False, cause)

        split = prepared.split if request.epoch is None else self._previewed(prepared, request.epoch)
        if split is None:
            return None
        segments, wants_row = b"", False
        if prepared.segments:
            segments, unseen = prepared.segments_of(request.attributes)
            if unseen and request.record:
                # Only a subject without a record may earn a row, so the first round trip only looks.
                wants_row = not job.is_new
                if job.is_new and self._waits_for_rows(job, prepared, handle, unseen):
                    return None
            if request.epoch is not None or not request.record:
                segments = split.as_previewed(segments)
        variant, place = split.choose(variant_draw, segments)
        if request.record and not wants_row:
            enrolment.place = place
            if request.age:
                enrolment.age = milliseconds(min(request.age, PREVIEW_SECONDS))
            if request.covariates:
                enrolment.covariates = prepared.codec.covariates(request.covariates)
        if cache.journal and not wants_row:
            source = source_of(installation.salt, job.caller.address, job.from_backend)
            [subject] = unpack_subject(handle)
            if not request.record:
                enrolment.row = EnrolmentRow(subject, prepared.run.id, source)
            else:
                row = enrolment.row = EnrolmentRow(subject, prepared.run.id, source, split.number, variant)
                if segments or request.covariates or enrolment.age:
                    row.group = place[GROUP_AT] if segments else 0
                    row.covariates, row.age = request.covariates, enrolment.age or None
                if (sent := request.attributes) and (kept := cache.kept_attributes):
                    row.attributes = {name: sent[name] for name in kept if name in sent} or None
        if prepared.layered:
            enrolment.rivals = rivals_of(cache, prepared)
        answer = (
            split.assigned[variant] if request.record else prepared.answer("preview", variant, split.number)
        )
        return Choice(answer, prepared, enrolment, wants_row)

    def _previewed(self, prepared: PreparedRun, number: int) -> Split | None:
        """The epoch that a preview named if it may still enrol, else the open one. None if not known yet."""
        if number == prepared.split.number or number < prepared.run.first_epoch:
            return prepared.split
        if number not in prepared.earlier:
            self.missing_epochs.add((prepared, number))
            return None
        if not (earlier := prepared.earlier[number]):
            return prepared.split
        split, closed = earlier
        # A late enrolment would make a matured epoch immature again. So use it only if the variant needs it,
        # or the subject may have been shown a payload that has been rewritten since.
        needed = number < prepared.latest_trial or not split.draws_like(prepared.split)
        return split if needed and self._cache.now() - closed <= PREVIEW_SECONDS else prepared.split

    def _waits_for_rows(
        self, job: AssignJob, prepared: PreparedRun, handle: bytes, unseen: list[SegmentValue]
    ) -> bool:
        """Ask for rows for its values. It waits for others' rows too, so that they enrol first."""
        promised = self.new_rows.get(prepared, [])
        for value in unseen:
            if not job.from_backend:
                self._rows.vote(prepared.run, value, [handle, job.batch] if job.batch else [handle])
            if self._rows.earns_row(prepared.run, value, job.from_backend, promised):
                promised = self.new_rows[prepared] = [*promised, value]
        return bool(promised)


def may_be_refused(prepared: PreparedRun | None, request: AssignRequest, from_backend: bool) -> bool:
    """Whether `refusal`, or making its link, depends on a definition that may have just changed."""
    if request.force is not None or request.covariates is not None or request.flag:
        return True
    if prepared is None:
        return not from_backend or request.same_as is not None
    return prepared.server_only and not from_backend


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
        if not _may_force(prepared, request, caller):
            return Forbidden("`force` needs the server token or the experiment's `preview_key`")
        if request.force not in prepared.variant_numbers:
            return Invalid(
                f"`force` must be a variant of {request.experiment!r}, and {request.force!r} is not",
                field="force",
            )
    if request.flag and not readable_as(prepared, request.flag):
        found = " or ".join(sorted(prepared.flag.types)) or "of several types"
        return Conflict(
            f"{request.experiment!r} is no `flag` of the type {request.flag}: its values are {found}"
        )
    for key in request.covariates or ():
        if key not in prepared.covariate_keys:
            return Invalid(
                f"`covariates` must name metrics of {request.experiment!r} that are no ratios, not {key!r}",
                field="covariates",
            )
    return None


def readable_as(prepared: PreparedRun, wanted: FlagType) -> bool:
    """A stopped experiment counts nobody new, so its losers' types no longer matter."""
    return prepared.stopped or prepared.flag.readable_as(wanted)


def _may_force(prepared: PreparedRun, request: AssignRequest, caller: Caller) -> bool:
    return Right.ASSIGN_AS_BACKEND in caller.rights or compare_digest(
        (request.preview_key or "").encode(), prepared.run.preview_key.encode()
    )


def previewed_draft(cache: ExperimentCache, request: AssignRequest, caller: Caller) -> PreparedRun | None:
    """A draft is known only to a request that may force one of its variants, and does."""
    draft = None if request.force is None else cache.experiments.get(request.experiment)
    return draft if draft and _may_force(draft, request, caller) else None


def _not_drawn(prepared: PreparedRun, job: AssignJob, reason: Reason, variant: int = 0) -> Assignment:
    answer = prepared.answer(reason, variant)
    return replace(answer, payload=None) if prepared.embargoed and not job.from_backend else answer


def _without_enrolling(prepared: PreparedRun, job: AssignJob, handle: bytes, admitted: bool) -> Assignment:
    if not prepared.stopped:
        return _not_drawn(prepared, job, "paused")
    # The draw is the one that let subjects in, so a rollout begins with those who took part.
    if admitted and (not prepared.winner or draws(prepared.salt, handle)[0] < prepared.traffic):
        return _not_drawn(prepared, job, "stopped", prepared.winner)
    return _not_drawn(prepared, job, "excluded")


def _shipped(prepared: PreparedRun, request: AssignRequest) -> int:
    """The winner once it is rolled out, where targeting admits: a crawler must index what people see."""
    return prepared.winner if prepared.run.rollout == 1 and prepared.targets(request.attributes) else 0


def rivals_of(cache: ExperimentCache, prepared: PreparedRun) -> list[RunCodec]:
    """The other runs of its layer. Shares change hands, so only their records tell that a subject is free."""
    layer, runs = prepared.run.experiment.layer, cache.runs
    members = cache.layers.get(layer.key, []) if layer and prepared.enrolling else []
    return [runs[key].codec for key in members if key != prepared.run.key]
