"""Builds one worker's application: Litestar with its routes, behind the fast path."""

import pkgutil
import re
from importlib import import_module

from litestar import Litestar
from litestar.datastructures import CacheControlHeader, State
from litestar.di import Provide

from allocator.runtime.settings import Settings
from allocator.service.services import Services
from allocator.web import routes
from allocator.web.access import AccessCheck, guard
from allocator.web.fastpath.asgi import FastPathApp
from allocator.web.fastpath.handlers import ROUTES, Dispatcher
from allocator.web.problems import problem
from allocator.web.prometheus import PrometheusMeter
from allocator.web.routing import failure_response

# Each module of the routes package lists its handlers in `routes`.
HANDLERS = [
    handler
    for module in pkgutil.iter_modules(routes.__path__, f"{routes.__name__}.")
    for handler in import_module(module.name).routes
]
# Every method and path that /metrics counts by, with `{key:str}` written as `{key}`.
ENDPOINTS = [("POST", path) for path in ROUTES] + [
    (method, re.sub(r":\w+}", "}", path))
    for handler in HANDLERS
    for method in handler.http_methods
    for path in handler.paths
]


def create_app(settings: Settings) -> FastPathApp:
    services = Services(settings)
    access, meter = AccessCheck(services), PrometheusMeter(settings.metrics, ENDPOINTS, services)
    app = Litestar(
        HANDLERS,
        cache_control=CacheControlHeader(no_store=True),
        dependencies={"services": Provide(lambda: services, sync_to_thread=False)},
        exception_handlers={Exception: lambda _, error: failure_response(problem(error))},
        guards=[guard],
        lifespan=[lambda _: meter.running(), lambda _: services.running()],
        logging_config=None,
        openapi_config=None,
        response_headers={"x-content-type-options": "nosniff"},
        state=State({"access": access, "meter": meter, "services": services}),
    )
    return FastPathApp(app, Dispatcher(services, access, meter))
