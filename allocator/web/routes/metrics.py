"""What Prometheus asks."""

from collections import Counter
from typing import get_args

from litestar import Response, get

from allocator.model.experiment import State
from allocator.service.caller import Role
from allocator.web.meter import family
from allocator.web.routing import Request, Wired, spec

EXPERIMENTS = "allocator_experiments"


@get("/metrics", opt=spec(Role.SERVER, media_type="text/plain"))
async def metrics(request: Request, services: Wired) -> Response[str]:
    """This server's figures, for Prometheus. They need no Redis."""
    states = Counter(live.run.state for live in services.catalog.runs.values())
    lines = [
        *request.app.state.meter.lines(),
        family(EXPERIMENTS, "gauge", "Experiments, which all servers on one Redis share"),
        *(f'{EXPERIMENTS}{{state="{state}"}} {states[state]}' for state in get_args(State)),
    ]
    return Response("\n".join(lines) + "\n", media_type="text/plain; version=0.0.4")


routes = [metrics]
