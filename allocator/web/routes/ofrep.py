"""All experiments as flags, for OpenFeature's SDKs. Evaluating one flag is on the fast path."""

from litestar import Response, post
from msgspec import json
from msgspec.structs import replace

from allocator.model.access import Right
from allocator.model.errors import Unavailable
from allocator.model.messages import Assignment
from allocator.service.experiments.prepared import PreparedRun
from allocator.service.ingest.batcher import answer_of
from allocator.service.ingest.choice import Answer, readable_as
from allocator.web.access import caller_of
from allocator.web.ofrep_messages import FlagFailure, FlagRequest, Flags, flag_of, flag_problem, request_of
from allocator.web.routing import (
    OPEN,
    Request,
    Wired,
    body_of,
    etag_of,
    failure_response,
    spec,
    unless_cached,
)


def _listed(prepared: PreparedRun, from_backend: bool) -> bool:
    """An archived experiment stays for as long as it has a winner to serve, until it is retired."""
    run = prepared.run
    gone = run.state == "archived" and (run.winner is None or run.retired_at is not None)
    usable = not (gone or run.never_started) and readable_as(prepared, "any")
    return usable and (from_backend or not (prepared.server_only or prepared.embargoed))


@post(
    "/ofrep/v1/evaluate/flags",
    status_code=200,
    exception_handlers={Exception: lambda _, error: failure_response(flag_problem(error))},
    opt=spec(OPEN, body=FlagRequest, answer=Flags, error=FlagFailure),
)
async def evaluate_all(request: Request, services: Wired) -> Response[bytes]:
    """Preview every flag for OpenFeature, which enrols nobody."""
    asked = request_of((await body_of(request, FlagRequest, empty=b"{}")).context)
    caller = caller_of(request)
    from_backend = Right.ASSIGN_AS_BACKEND in caller.rights

    def listed() -> list[PreparedRun]:
        wanted = [prepared for prepared in services.cache.runs.values() if _listed(prepared, from_backend)]
        return sorted(wanted, key=lambda prepared: prepared.run.key)

    async def preview(prepared_runs: list[PreparedRun]) -> list[Answer]:
        previews = [replace(asked, experiment=prepared.run.key, record=False) for prepared in prepared_runs]
        return await answer_of(services.assigner.assign, previews, caller) if previews else []

    try:
        await services.cache.refresh()
        outcomes = await preview(listed())
    except Unavailable:
        # Winners need no Redis. A provider that polls keeps its flags on a 503, but would lose any left out.
        stopped = [prepared for prepared in listed() if prepared.stopped]
        if not stopped or ("if-none-match" in request.headers and stopped != listed()):
            raise
        outcomes = await preview(stopped)
    # A paused experiment concerns only those who are in it, but only a token may learn who they are.
    left_out = ("unknown_experiment", "paused") if from_backend else ("unknown_experiment",)
    flags = [
        flag_of(outcome, maybe_enrolled=not from_backend)
        for outcome in outcomes
        if isinstance(outcome, Assignment) and outcome.reason not in left_out
    ]
    body = json.encode(Flags(flags))
    return unless_cached(request, body, "application/json", {"etag": etag_of(body)})


routes = [evaluate_all]
