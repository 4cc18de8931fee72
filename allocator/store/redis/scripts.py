"""Lua files, joined with the shared files they need."""

from collections.abc import Mapping
from hashlib import sha1
from importlib.resources import files

# What the scripts call, with the fewest words that each takes. A script that is refused one of them halfway
# keeps what it has written, so a server makes sure of them all before it starts.
COMMANDS = {
    "TIME": 1,
    **dict.fromkeys(("DEL", "EXISTS", "GET", "HGETALL", "PTTL", "UNLINK", "XLEN", "ZCARD"), 2),
    **dict.fromkeys(
        ("HDEL", "HEXISTS", "HGET", "HMGET", "HSCAN", "LPUSH", "RPUSH", "SADD", "SET", "ZREM", "ZSCORE"), 3
    ),
    **dict.fromkeys(("HINCRBY", "HSET", "HSETNX", "LRANGE", "LTRIM", "XRANGE", "XTRIM", "ZADD", "ZRANGE"), 4),
    "XADD": 5,
}
COUNTING = ("version", "counters")  # the files that every counting script begins with


class Script:
    """`flags` are Redis's. Without `allow-oom`, a full Redis refuses the script before it writes anything."""

    def __init__(
        self, *names: str, constants: Mapping[str, float] = {}, flags: str = "", confirmed: bool = False
    ) -> None:
        """The files are joined in this order, after a Lua local for each of `constants`."""
        folder = files("allocator.store") / "lua"
        parts = [f"local {name} = {value!r}" for name, value in constants.items()]
        parts += [(folder / f"{name}.lua").read_text("utf-8") for name in names]
        self.source = "\n".join([f"#!lua flags={flags}" if flags else "#!lua", *parts]).encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()
        # A read is `confirmed` by a replica like a write if a caller is promised what it finds.
        self.writes = confirmed or "no-writes" not in flags
