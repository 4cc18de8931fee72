"""Lua files, joined with the shared files they need."""

from hashlib import sha1
from importlib.resources import files


class Script:
    """`flags` are Redis's. Without `allow-oom`, a full Redis refuses the script before it writes anything."""

    def __init__(self, *names: str, flags: str = "") -> None:
        folder = files("allocator.store") / "lua"
        parts = [(folder / f"{name}.lua").read_text("utf-8") for name in names]
        self.source = "\n".join([f"#!lua flags={flags}" if flags else "#!lua", *parts]).encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()
        self.writes = "no-writes" not in flags
