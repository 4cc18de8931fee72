"""Assignments and events, for both ways in: front.py (any request) and protocol.py (usual ones)."""

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from msgspec import Raw, json

from allocator.model.errors import AllocatorError, Forbidden, Invalid, NotFound, TooLarge
from allocator.model.messages import (
    LARGEST_BATCH,
    LARGEST_OPEN_BATCH,
    Assignment,
    AssignRequest,
    Event,
    Receipt,
)
from allocator.service.assigner import Outcome
from allocator.service.caller import Caller, Role
from allocator.service.recorder import COUNTED, DUPLICATE, UNMATCHED
from allocator.service.services import Services
from allocator.web.bodies import decode
from allocator.web.gate import Gate, Headers
from allocator.web.meter import Endpoint, Meter
from allocator.web.problems import problem
from allocator.web.rate_limit import Peer
from allocator.web.routing import spec

COUNT_FIRST_BYTES = 2**21  # a body this large is counted before its items are built
JSON: Headers = ((b"content-type", b"application/json"),)

SPECS = {
    "/v1/assign": spec(Role.ANYONE, body=AssignRequest, answer=Assignment, summary="Assign a subject"),
    "/v1/assign/batch": spec(
        Role.ANYONE, body=list[AssignRequest], answer=list[Assignment], summary="Assign many, in order"
    ),
    "/v1/events": spec(
        Role.ANYONE, body=Event | list[Event], answer=Receipt, summary="Record one event or many"
    ),
}

_one, _many, _events = (json.Decoder(described["body"]) for described in SPECS.values())
_undecoded = json.Decoder(list[Raw])
_encode = json.Encoder().encode

Send = Callable[[int, Headers, bytes], None]


class Sender(NamedTuple):
    """What matters of a request's headers."""

    authorization: bytes | None
    origin: bytes | None
    user_agent: str
    forwarded_for: bytes | None

    @classmethod
    def of(cls, headers: dict[bytes, bytes]) -> "Sender":
        user_agent = headers.get(b"user-agent", b"").decode("latin-1")
        forwarded_for = headers.get(b"x-forwarded-for")
        return cls(headers.get(b"authorization"), headers.get(b"origin"), user_agent, forwarded_for)


def send_problem(error: Exception, cors: Headers, send: Send) -> int:
    status, headers, body = problem(error)
    headers["access-control-expose-headers"] = "retry-after"
    send(status, cors + tuple((name.encode(), value.encode()) for name, value in headers.items()), body)
    return status


def _check_size(size: int, caller: Caller) -> None:
    if size > LARGEST_BATCH:
        raise TooLarge(f"a batch holds at most {LARGEST_BATCH:,} items")
    if size > LARGEST_OPEN_BATCH and not caller.role:
        raise Forbidden(f"a batch of over {LARGEST_OPEN_BATCH} items needs the server token")


def _items(body: bytes, decoder: json.Decoder[Any], caller: Caller) -> list[Any]:
    if len(body) > COUNT_FIRST_BYTES:
        with suppress(Invalid):  # the full decoding says it better
            _check_size(len(decode(body, _undecoded)), caller)
    items = decode(body, decoder)
    if not isinstance(items, list):
        return [items]
    _check_size(len(items), caller)
    return items


class Timing:
    """Where a route notes how long its answers took."""

    def __init__(self, meter: Meter, endpoint: Endpoint) -> None:
        self.meter, self.endpoint = meter, endpoint
        self.successes = meter.durations(endpoint, 200)


class Exchange:
    """One request, from its body to its answer."""

    __slots__ = ("caller", "cors", "send", "services", "started", "timing")
    caller: Caller

    def __init__(self, services: Services, send: Send, timing: Timing) -> None:
        self.services, self.send, self.timing = services, send, timing
        self.started = perf_counter()
        self.cors: Headers = ()

    def assign(self, body: bytes) -> None:
        self.services.assigner.assign([decode(body, _one)], self.caller, self._assigned)

    def _assigned(self, outcomes: list[Outcome] | Exception) -> None:
        outcome = outcomes[0] if isinstance(outcomes, list) else outcomes
        if not isinstance(outcome, Assignment):
            self.fail(outcome)
        elif outcome.variant is None:
            self.fail(NotFound(f"there is no `experiment` {outcome.experiment!r}"))
        else:
            self._succeed(outcome)

    def assign_batch(self, body: bytes) -> None:
        self.services.assigner.assign(_items(body, _many, self.caller), self.caller, self._assigned_batch)

    def _assigned_batch(self, outcomes: list[Outcome] | Exception) -> None:
        if not isinstance(outcomes, list):
            self.fail(outcomes)
        elif refusals := [outcome for outcome in outcomes if isinstance(outcome, AllocatorError)]:
            self.fail(refusals[0])
        else:
            self._succeed(outcomes)

    def events(self, body: bytes) -> None:
        self.services.recorder.record(_items(body, _events, self.caller), self.caller, self._recorded)

    def _recorded(self, outcomes: list[int] | Exception) -> None:
        if not isinstance(outcomes, list):
            return self.fail(outcomes)
        totals = map(outcomes.count, (COUNTED, DUPLICATE, UNMATCHED)) if self.caller.role else ()
        return self._succeed(Receipt(len(outcomes), *totals))

    def _succeed(self, answer: object) -> None:
        self.timing.successes.append(perf_counter() - self.started)
        self.send(200, self.cors + JSON, _encode(answer))

    def fail(self, error: Exception) -> None:
        seconds, status = perf_counter() - self.started, send_problem(error, self.cors, self.send)
        self.timing.meter.durations(self.timing.endpoint, status).append(seconds)


Route = Callable[[Exchange, bytes], None]
ROUTES: dict[str, Route] = dict(
    zip(SPECS, (Exchange.assign, Exchange.assign_batch, Exchange.events), strict=True)
)


class HotRoutes:
    def __init__(self, services: Services, gate: Gate, meter: Meter) -> None:
        self._services, self._gate, self._rate_limit = services, gate, gate.rate_limit
        self._timings = {route: Timing(meter, ("POST", path)) for path, route in ROUTES.items()}

    def handle(self, route: Route, sender: Sender, body: bytes, send: Send, peer: Peer) -> None:
        """`send` is called exactly once: now, or when Redis has answered."""
        exchange = Exchange(self._services, send, self._timings[route])
        try:
            exchange.cors = self._gate.cors(sender.origin)
            if self._rate_limit and sender.authorization is None:
                self._rate_limit.charge(peer, sender.forwarded_for)
            exchange.caller = Caller(self._gate.role(sender.authorization), sender.user_agent)
            route(exchange, body)
        except Exception as error:
            exchange.fail(error)
