"""The way to the hot routes, for both ways in: front.py (any request) and protocol.py (usual ones)."""

from msgspec import Struct

from allocator.model.access import RIGHTS, Caller
from allocator.service.ingest.crawlers import LONGEST_AGENT
from allocator.service.services import Services
from allocator.web.access import AccessCheck, meant_for_us
from allocator.web.fastpath.handlers import Assign, AssignBatch, Evaluate, Handler, RecordEvents, Send, Target
from allocator.web.prometheus import PrometheusMeter
from allocator.web.rate_limit import Peer

ROUTES: dict[str, type[Handler]] = {
    route.template: route for route in (Assign, AssignBatch, RecordEvents, Evaluate)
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


class Dispatcher:
    def __init__(self, services: Services, access: AccessCheck, meter: PrometheusMeter) -> None:
        self._services, self._access, self._meter = services, access, meter
        self.limits_rate = access.rate_limit is not None

    def handle(self, target: Target, sender: Sender, body: bytes | Exception, send: Send, peer: Peer) -> None:
        """`body` may be why it could not be read. `send` is called once: now, or when Redis has answered."""
        handler, access = target.route(self._services, self._meter, target, send), self._access
        try:
            handler.cors = access.cors(sender.origin)
            if access.rate_limit and sender.authorization is None:
                access.rate_limit.charge(peer, sender.forwarded_for)
            handler.caller = Caller(RIGHTS[access.role(sender.authorization)], sender.user_agent)
            if isinstance(body, Exception):
                raise body
            handler.start(body)
        except Exception as error:
            handler.fail(error)
