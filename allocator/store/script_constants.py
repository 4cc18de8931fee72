"""A script that is given constants, so that Python and Lua cannot disagree about them."""

from collections.abc import Mapping
from hashlib import sha1

from allocator.store.redis import scripts


class Script(scripts.Script):
    def __init__(
        self, *names: str, constants: Mapping[str, float] = {}, flags: str = "", confirmed: bool = False
    ) -> None:
        super().__init__(*names, flags=flags, confirmed=confirmed)
        declared = "".join(f"\nlocal {name} = {value!r}" for name, value in constants.items())
        self.source = self.source.replace(b"\n", f"{declared}\n".encode(), 1)
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()
