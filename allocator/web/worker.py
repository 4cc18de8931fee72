"""One serving process."""

import gc
import resource
import socket
from contextlib import suppress

import uvicorn

from allocator.runtime.settings import Settings
from allocator.service.ingest.crawlers import is_crawler
from allocator.web.app import create_app
from allocator.web.connection import HttpConnection
from allocator.web.fastpath.short_cut import ShortCutConnection

DRAIN_SECONDS = 10
OPEN_FILES = 65_536


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 files is a few seconds of visitors who keep their connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        with suppress(ValueError):  # macOS has a ceiling of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < OPEN_FILES else OPEN_FILES, hard))


def run_worker(settings: Settings, sock: socket.socket) -> None:
    config = uvicorn.Config(
        create_app(settings),
        loop="uvloop",
        http=ShortCutConnection if settings.short_cut else HttpConnection,
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_config=None,
        log_level="error",  # its warnings are of malformed requests, with which anyone could fill the log
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=4096,
        timeout_keep_alive=settings.keep_alive,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    _allow_many_connections()
    is_crawler("")  # compiles its patterns, which would otherwise delay the first request
    # Collections that walk every imported module would set the p99.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    uvicorn.Server(config).run([sock])
