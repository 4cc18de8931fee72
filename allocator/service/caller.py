"""Who is asking."""

from enum import IntEnum

from msgspec import Struct


class Role(IntEnum):
    ANYONE = 0
    SERVER = 1
    ADMIN = 2


class Caller(Struct, gc=False):
    role: Role
    user_agent: str = ""
