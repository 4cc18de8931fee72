"""Who a request is from, and from which sites browsers may send one."""

from hmac import compare_digest

from allocator.model.errors import Forbidden, Unauthorized
from allocator.service.caller import Role
from allocator.service.services import Services
from allocator.web.rate_limit import RateLimit

Headers = tuple[tuple[bytes, bytes], ...]

ANY_ORIGIN: Headers = ((b"access-control-allow-origin", b"*"),)
VARY: Headers = ((b"vary", b"origin"),)

# With these a browser or a proxy answers a password prompt, such as a staging site's, on every request.
PASSWORD_SCHEMES = (b"basic", b"digest", b"negotiate", b"ntlm")


def meant_for_us(authorization: bytes | None) -> bytes | None:
    """The `Authorization` header, unless it holds a password for something in front of this server."""
    if authorization and authorization.partition(b" ")[0].lower() in PASSWORD_SCHEMES:
        return None
    return authorization


class Gate:
    def __init__(self, services: Services) -> None:
        self._services = services
        settings = services.settings
        self._origins = {origin.lower().rstrip("/").encode() for origin in settings.origins}
        self.rate_limit = RateLimit(settings.rate_limit, settings) if settings.rate_limit else None

    def role(self, authorization: bytes | None) -> Role:
        """A wrong token is an error, never a fall to "anyone"."""
        if authorization is None:
            return Role.ANYONE
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() == b"bearer":
            tokens, token = self._services.tokens, token.strip()
            if compare_digest(token, tokens.server.encode()):
                return Role.SERVER
            if compare_digest(token, tokens.admin.encode()):
                return Role.ADMIN
        raise Unauthorized("`Authorization` must be `Bearer` and the server token or the admin token")

    def cors(self, origin: bytes | None) -> Headers:
        """The headers for an open route. Another origin is refused outright: its POST needs no preflight."""
        if not self._origins:
            return ANY_ORIGIN
        if origin is None:
            return VARY
        if origin.lower() not in self._origins:
            raise Forbidden("`Origin` is not one of those that the server was started with")
        return ((b"access-control-allow-origin", origin), *VARY)
