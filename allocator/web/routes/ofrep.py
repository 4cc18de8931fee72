"""All experiments as flags, for OpenFeature's SDKs. Evaluating one flag is a hot route."""

from litestar import Response, post
from msgspec import json
from msgspec.structs import replace

from allocator.model.errors import Unavailable
from allocator.model.messages import Assignment
from allocator.service.batcher import answer_of
from allocator.service.caller import Role
from allocator.service.choice import Outcome
from allocator.service.live import Live
from allocator.web.callers import caller_of
from allocator.web.etags import tagged
from allocator.web.flags import FlagFailure, FlagRequest, Flags, flag_of, flag_problem, request_of
from allocator.web.routing import Request, Wired, body_of, json_response, spec


def _failure(_: Request, error: Exception) -> Response[bytes]:
    status, headers, body = flag_problem(error)
    del headers["content-type"]
    return json_response(body, status, headers)


def _listed(live: Live, role: Role) -> bool:
    """An archived experiment stays for as long as it has a winner to serve."""
    retired = live.run.state == "archived" and live.run.winner is None
    unlaunched = live.run.started_at is None and not live.stopped
    return not (retired or unlaunched) and (role > Role.ANYONE or not live.server_only)


@post(
    "/ofrep/v1/evaluate/flags",
    status_code=200,
    exception_handlers={Exception: _failure},
    opt=spec(Role.ANYONE, body=FlagRequest, answer=Flags, error=FlagFailure),
)
async def evaluate_all(request: Request, services: Wired) -> Response[bytes]:
    """Preview every flag for OpenFeature, which enrols nobody."""
    asked = request_of((await body_of(request, FlagRequest, empty=b"{}")).context)
    caller = caller_of(request)

    def listed() -> list[Live]:
        return [live for _, live in sorted(services.catalog.runs.items()) if _listed(live, caller.role)]

    async def preview(lives: list[Live]) -> list[Outcome]:
        previews = [replace(asked, experiment=live.run.key, record=False) for live in lives]
        return await answer_of(services.assigner.assign, previews, caller) if previews else []

    try:
        await services.catalog.refresh()
        outcomes = await preview(listed())
    except Unavailable:
        # Winners need no Redis. A provider that polls keeps its flags on a 503, but would lose any left out.
        stopped = [live for live in listed() if live.stopped]
        if not stopped or ("if-none-match" in request.headers and stopped != listed()):
            raise
        outcomes = await preview(stopped)
    # A paused experiment concerns only those who are in it, but only a token may learn who they are.
    left_out = ("unknown_experiment", "paused") if caller.role else ("unknown_experiment",)
    flags = [
        flag_of(outcome, maybe_enrolled=not caller.role)
        for outcome in outcomes
        if isinstance(outcome, Assignment) and outcome.reason not in left_out
    ]
    return tagged(request, json.encode(Flags(flags)), "application/json")


routes = [evaluate_all]
