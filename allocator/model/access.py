"""Who is asking, and the ways into the dashboard."""

from enum import IntEnum

from msgspec import Struct

from allocator.model.errors import Invalid
from allocator.model.fields import Document


class Role(IntEnum):
    ANYONE = 0
    SERVER = 1
    ADMIN = 2


class Caller(Struct, gc=False):
    role: Role
    user_agent: str = ""


LINK_SECONDS = 15 * 60
SESSION_SECONDS = 14 * 86_400


class SignInLink(Struct):
    code: str
    expires_in: int = LINK_SECONDS

    def under(self, server_url: str) -> str:
        """The code is in the fragment, which browsers send to no server, proxy or log."""
        return f"{server_url}/#sign-in={self.code}"


class Credentials(Document):
    token: str | None = None
    code: str | None = None

    def __post_init__(self) -> None:
        if (self.token is None) == (self.code is None):
            raise Invalid("give the admin `token`, or the `code` of a sign-in link")
