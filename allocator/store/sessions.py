"""Dashboard sessions and sign-in links: random secrets that every server on one Redis recognises."""

import hmac
import secrets

from allocator.model.access import LINK_SECONDS, SESSION_SECONDS, SignInLink
from allocator.store.keys import meta
from allocator.store.redis.connection import Connection
from allocator.store.redis.node import SET


class Sessions:
    def __init__(self, redis: Connection, admin_token: str) -> None:
        self._redis, self._admin_token = redis, admin_token

    def _key(self, kind: str, secret: str) -> bytes:
        """Keyed by the admin token, so that changing it ends them all. The secret itself is not stored."""
        return meta(f"{kind}:{hmac.digest(self._admin_token.encode(), secret.encode(), 'sha256').hex()}")

    async def _issue(self, kind: str, seconds: int) -> str:
        secret = secrets.token_urlsafe(18)
        # As a script, because an operator must be able to sign in to a full Redis, to delete something.
        await self._redis.run(SET, [self._key(kind, secret)], "", "EX", seconds)
        return secret

    async def _remove(self, kind: str, secret: str) -> bool:
        key = self._key(kind, secret)
        return bool(await self._redis.call(key, "DEL", key, writes=True))

    async def new_link(self) -> SignInLink:
        return SignInLink(await self._issue("sign-in", LINK_SECONDS))

    async def use_link(self, code: str) -> bool:
        """True for one caller only."""
        return await self._remove("sign-in", code)

    async def open(self) -> str:
        return await self._issue("session", SESSION_SECONDS)

    async def is_open(self, session: str) -> bool:
        key = self._key("session", session)
        return bool(await self._redis.call(key, "EXISTS", key))

    async def close(self, session: str) -> None:
        await self._remove("session", session)
