"""The application factory."""

import pkgutil
from importlib import import_module

from litestar import Litestar, Response
from litestar.datastructures import CacheControlHeader, State
from litestar.di import Provide

from allocator.model.settings import Settings
from allocator.service.services import Services
from allocator.web import routes
from allocator.web.auth import guard
from allocator.web.front import Front
from allocator.web.gate import Gate
from allocator.web.hot import HotRoutes
from allocator.web.problems import MEDIA_TYPE, problem
from allocator.web.routing import Request

# Each module of the routes package lists its handlers in `routes`.
HANDLERS = [
    handler
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}.")
    for handler in import_module(module.name).routes
]


def _respond(_: Request, error: Exception) -> Response[bytes]:
    status, headers, body = problem(error)
    del headers["content-type"]
    return Response(body, status_code=status, headers=headers, media_type=MEDIA_TYPE)


def create_app(settings: Settings) -> Front:
    services = Services(settings)
    gate = Gate(services)
    app = Litestar(
        HANDLERS,
        cache_control=CacheControlHeader(no_store=True),
        dependencies={"services": Provide(lambda: services, sync_to_thread=False)},
        exception_handlers={Exception: _respond},
        guards=[guard],
        lifespan=[lambda _: services.running()],
        logging_config=None,
        openapi_config=None,
        response_headers={"x-content-type-options": "nosniff"},
        state=State({"gate": gate, "services": services}),
    )
    return Front(app, HotRoutes(services, gate), gate)
