"""One serving process."""

import gc
import socket

import uvicorn

from allocator.model.settings import Settings
from allocator.service.crawlers import is_crawler
from allocator.web.app import create_app
from allocator.web.protocol import Protocol

KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection, so that they close it first
DRAIN_SECONDS = 10


def run_worker(settings: Settings, sock: socket.socket) -> None:
    config = uvicorn.Config(
        create_app(settings),
        loop="uvloop",
        http=Protocol,
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_config=None,
        log_level="error",  # its warnings are of malformed requests, with which anyone could fill the log
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=4096,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    is_crawler("")  # compiles its patterns, which would otherwise delay the first request
    # Collections that walk every imported module would set the p99.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    uvicorn.Server(config).run([sock])
