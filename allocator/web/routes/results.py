"""An experiment's results as they change, over time, and as a report."""

import asyncio
import signal
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import cache, partial
from time import monotonic
from typing import Any

from litestar import Response, get
from litestar.params import FromPath
from litestar.response import Stream

from allocator.model.access import Right
from allocator.model.days import Days
from allocator.model.errors import AllocatorError, Conflict
from allocator.model.fields import Phase
from allocator.model.history import Focus, History, choose
from allocator.service.analysis import jobs
from allocator.service.analysis.feeds import Feeds, Topic
from allocator.service.analysis.jobs import report_html
from allocator.service.background import rest
from allocator.service.experiments.remeasuring import NO_JOURNAL
from allocator.service.services import Services
from allocator.web.access import RECHECK_SECONDS, while_allowed
from allocator.web.routing import Request, Wired, json_response, query_of, spec

STATUS_PAUSE, CHARTS_PAUSE = 0.25, 0.5
KEEP_ALIVE_SECONDS = 10
MEDIA_TYPE = "text/event-stream"


class PhaseFocus(Focus, frozen=True):
    phase: Phase | None = None


class Watching(PhaseFocus, frozen=True):
    charts: bool = False
    page: bool = False  # the dashboard's formatted figures, in place of the status


@cache
def _feeds_of(services: Services) -> Feeds:
    """They close on the signal to drain: uvicorn waits for open responses, and tells the app only then."""
    feeds, loop = Feeds(services), asyncio.get_running_loop()

    def stop(drain: Any, *arguments: Any) -> None:
        loop.call_soon_threadsafe(feeds.close)
        drain(*arguments)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, partial(stop, signal.getsignal(number)))
    return feeds


async def _events(feeds: Feeds, topics: list[Topic], keep_alive: bytes) -> AsyncGenerator[bytes]:
    yield b"retry: 1000\n\n"
    sent_at = monotonic()
    with feeds.watching(topics) as viewer:
        while not viewer.ended:
            await rest(RECHECK_SECONDS, viewer.woken)
            if not viewer.woken.is_set() and monotonic() < sent_at + KEEP_ALIVE_SECONDS:
                yield b""  # for `while_allowed`
                continue
            sent_at = monotonic()
            if not viewer.woken.is_set():
                yield keep_alive
            for event, document in viewer.take().items():
                name = b"event: %b\n" % event.encode() if event else b""
                yield b"%bdata: %b\n\n" % (name, document)


async def _until_refused(request: Request, events: AsyncGenerator[bytes]) -> AsyncIterator[bytes]:
    """It ends cleanly. The browser connects again, and is then told why."""
    with suppress(AllocatorError):
        async with aclosing(while_allowed(request, events)) as allowed:
            async for event in allowed:
                yield event


@get(
    "/v1/experiments/{key:str}/stream",
    opt=spec(Right.READ_EXPERIMENTS, query=Watching, media_type=MEDIA_TYPE),
)
async def stream(request: Request, services: Wired, key: FromPath[str]) -> Stream:
    """The status as server-sent events: at once, and whenever it changes."""
    query = query_of(request, Watching)
    run = await services.lifecycle.get(key, query.phase)
    focus = Focus(query.metric, query.baseline, query.variant)
    chosen = choose(run.experiment, focus)
    # Without segments the status is the same for every metric, and all its viewers share one.
    metric = chosen.metric.key if run.experiment.segments else None
    topics = [Topic("", STATUS_PAUSE, jobs.status_update, run.name, (metric,))]
    if query.page:
        topics = [Topic("page", STATUS_PAUSE, jobs.page_update, run.name, (focus,))]
    keep_alive = b": keep-alive\n\n"
    if query.charts:
        # A page never sees a comment, so it could not tell when they stop coming.
        keep_alive = b"event: keep-alive\ndata: {}\n\n"
        topics.append(Topic("charts", CHARTS_PAUSE, jobs.charts_update, run.name, (focus,)))
    events = _until_refused(request, _events(_feeds_of(services), topics, keep_alive))
    return Stream(events, media_type=MEDIA_TYPE, headers={"x-accel-buffering": "no"})


async def _asked(request: Request, services: Services, key: str) -> tuple[str, Focus]:
    """The name of the phase, and what to show of it."""
    query = query_of(request, PhaseFocus)
    return await services.lifecycle.name_of(key, query.phase), Focus(
        query.metric, query.baseline, query.variant
    )


@get("/v1/experiments/{key:str}/history", opt=spec(Right.READ_EXPERIMENTS, query=PhaseFocus, answer=History))
async def history(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """Weights, means and one pair's confidence sequence, at up to 100 points in time."""
    return json_response(await services.analyst.run(jobs.history_json, *await _asked(request, services, key)))


@get("/v1/experiments/{key:str}/days", opt=spec(Right.READ_EXPERIMENTS, query=PhaseFocus, answer=Days))
async def days(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """One pair's effect by day of enrolment and by days since enrolment, plain and smoothed."""
    if not services.cache.installation.journal:
        raise Conflict(f"figures by day need a journal: {NO_JOURNAL}")
    return json_response(await services.analyst.run(jobs.days_json, *await _asked(request, services, key)))


@get(
    "/v1/experiments/{key:str}/report",
    opt=spec(Right.READ_EXPERIMENTS, query=PhaseFocus, media_type="text/html"),
)
async def report(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """One self-contained HTML page, which opens on the given metric and pair of variants."""
    page = await services.slow_analyst.run(report_html, *await _asked(request, services, key))
    headers = {"content-disposition": f'inline; filename="{key}.html"', "x-frame-options": "DENY"}
    return Response(page, media_type="text/html", headers=headers)


@get("/v1/experiments/{key:str}/page", opt=spec(Right.READ_EXPERIMENTS), include_in_schema=False)
async def dashboard_page(request: Request, services: Wired, key: FromPath[str]) -> Response[bytes]:
    """What the dashboard draws first, before its stream is open."""
    update = await services.analyst.run(jobs.page_update, *await _asked(request, services, key))
    return json_response(update.document)


routes = [stream, dashboard_page, history, days, report]
