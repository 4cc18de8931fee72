"""How many subjects an experiment needs."""

from litestar import Response, post

from allocator.model.plan import Plan, PlanRequest
from allocator.web.routing import Request, Wired, body_of, json_response, spec


async def _answer(_: object, question: PlanRequest) -> Plan:
    # Runs in the analyst: a worker never loads scipy.
    from allocator.offline.planning import answer

    return answer(question)


@post("/v1/plan", status_code=200, opt=spec(body=PlanRequest, answer=Plan))
async def plan(request: Request, services: Wired) -> Response[bytes]:
    """Give any three of sample size, effect, alpha and power, and get the fourth."""
    return json_response(await services.analyst.run(_answer, await body_of(request, PlanRequest)))


routes = [plan]
