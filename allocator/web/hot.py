"""The way to the hot routes, for both ways in: front.py (any request) and protocol.py (usual ones)."""

from msgspec import Struct

from allocator.service.caller import Caller
from allocator.service.crawlers import LONGEST_AGENT
from allocator.service.services import Services
from allocator.web.exchanges import Assign, AssignBatch, Evaluate, Exchange, Record, Send, Target
from allocator.web.gate import Gate, meant_for_us
from allocator.web.meter import Meter
from allocator.web.rate_limit import Peer

ROUTES: dict[str, type[Exchange]] = {
    route.template: route for route in (Assign, AssignBatch, Record, Evaluate)
}


def target_of(path: str, query: bytes = b"") -> Target | None:
    folder, _, key = path.rpartition("/")
    route = ROUTES.get(folder + "/{key}") or ROUTES.get(path)
    return Target(route, key, query) if route else None


class Sender(Struct, gc=False):
    """What matters of a request's headers."""

    authorization: bytes | None
    origin: bytes | None
    user_agent: str
    forwarded_for: bytes | None


def sender_of(headers: dict[bytes, bytes]) -> Sender:
    get = headers.get
    user_agent = get(b"user-agent", b"")[:LONGEST_AGENT].decode("latin-1")
    return Sender(meant_for_us(get(b"authorization")), get(b"origin"), user_agent, get(b"x-forwarded-for"))


class HotRoutes:
    def __init__(self, services: Services, gate: Gate, meter: Meter) -> None:
        self._services, self._gate, self._meter = services, gate, meter
        self.limits_rate = gate.rate_limit is not None

    def handle(self, target: Target, sender: Sender, body: bytes | Exception, send: Send, peer: Peer) -> None:
        """`body` may be why it could not be read. `send` is called once: now, or when Redis has answered."""
        exchange, gate = target.route(self._services, self._meter, target, send), self._gate
        try:
            exchange.cors = gate.cors(sender.origin)
            if gate.rate_limit and sender.authorization is None:
                gate.rate_limit.charge(peer, sender.forwarded_for)
            exchange.caller = Caller(gate.role(sender.authorization), sender.user_agent)
            if isinstance(body, Exception):
                raise body
            exchange.start(body)
        except Exception as error:
            exchange.fail(error)
