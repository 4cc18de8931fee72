"""The application factory."""

import pkgutil
import re
from importlib import import_module

from litestar import Litestar, Response
from litestar.datastructures import CacheControlHeader, State
from litestar.di import Provide
from litestar.handlers import BaseRouteHandler

from allocator.runtime.settings import Settings
from allocator.service.services import Services
from allocator.web import routes
from allocator.web.access import AccessCheck, AnyConnection, guard, meant_for_us, right_for
from allocator.web.fastpath.asgi import FastPathApp, headers_of
from allocator.web.fastpath.dispatch import ROUTES, Dispatcher
from allocator.web.problems import MEDIA_TYPE, problem
from allocator.web.prometheus import PrometheusMeter
from allocator.web.routing import Request

# Each module of the routes package lists its handlers in `routes`.
HANDLERS = [
    handler
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}.")
    for handler in import_module(module.name).routes
]
ENDPOINTS = [("POST", path) for path in ROUTES] + [
    (method, re.sub(r":\w+}", "}", path))
    for handler in HANDLERS
    for method in handler.http_methods
    for path in handler.paths
]


def _respond(_: Request, error: Exception) -> Response[bytes]:
    status, headers, body = problem(error)
    del headers["content-type"]
    return Response(body, status_code=status, headers=headers, media_type=MEDIA_TYPE)


async def _limit_rate(connection: AnyConnection, handler: BaseRouteHandler) -> None:
    """Of the open routes, those that take a POST do work for a stranger. The rest are files and probes."""
    if right_for(handler) is None and connection.scope.get("method") == "POST":
        headers = headers_of(connection.scope)
        if meant_for_us(headers.get(b"authorization")) is None:
            connection.app.state.access.rate_limit.charge(connection.client, headers.get(b"x-forwarded-for"))


def create_app(settings: Settings) -> FastPathApp:
    services = Services(settings)
    access, meter = AccessCheck(services), PrometheusMeter(settings.metrics, ENDPOINTS)
    app = Litestar(
        HANDLERS,
        cache_control=CacheControlHeader(no_store=True),
        dependencies={"services": Provide(lambda: services, sync_to_thread=False)},
        exception_handlers={Exception: _respond},
        guards=[guard, _limit_rate] if access.rate_limit else [guard],
        lifespan=[lambda _: meter.running(), lambda _: services.running()],
        logging_config=None,
        openapi_config=None,
        response_headers={"x-content-type-options": "nosniff"},
        state=State({"access": access, "meter": meter, "services": services}),
    )
    return FastPathApp(app, Dispatcher(services, access, meter), access, meter)
