"""Who is asking."""

from enum import IntEnum
from typing import NamedTuple


class Role(IntEnum):
    ANYONE = 0
    SERVER = 1
    ADMIN = 2


class Caller(NamedTuple):
    role: Role
    user_agent: str = ""
