"""What a primary must do before one of its writes may be acknowledged."""

from math import inf
from time import monotonic

SILENT_SECONDS = 3  # a replica reports every second
# Outside a cluster nobody says whether a replica has died or has been promoted. This is long enough for
# whatever promotes one to demote the old primary.
HOLD_SECONDS = 15

Info = dict[str, str]


def parse_info(reply: bytes) -> Info:
    return dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)


def replica_states(info: Info) -> list[str]:
    """Of the replicas that are in touch: "online", or a stage of the first copy."""
    described = (info.get(f"slave{number}", "") for number in range(int(info.get("connected_slaves", 0))))
    replicas = [dict(field.split("=", 1) for field in text.split(",")) for text in described if text]
    return [r["state"] for r in replicas if r["state"] != "online" or int(r["lag"]) < SILENT_SECONDS]


class Durability:
    def __init__(self) -> None:
        self.info: Info = {}
        self.replicated = False  # a replica must confirm each write
        # Each of these is empty, or says why a write would not be safe.
        self.eviction = self.doubt = self.weakness = ""
        self._held_until = -inf

    def update(self, info: Info, config: Info, promotable: int | None) -> None:
        """`promotable` is the number of this node's replicas that its cluster takes to be alive."""
        states = replica_states(info)
        if states:
            self._held_until = -inf
        elif self.replicated:
            self._held_until = monotonic() + HOLD_SECONDS
        self.info, self.replicated = info, "online" in states
        self.eviction = self.doubt = self.weakness = ""
        if info.get("role") != "master":
            return

        missing = monotonic() < self._held_until if promotable is None else promotable > len(states)
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            self.eviction = (
                f"Redis has maxmemory-policy {policy}, which would drop subjects in silence: "
                "set it to noeviction"
            )
        if missing and not self.replicated:
            # If it has been promoted, this node will throw away what it stores, append-only file or not.
            self.doubt = "Redis has lost touch with its replica, which may be taking over"
        if not self.replicated:
            self.weakness = _weakness(info, config)

    def objection(self, strict: bool) -> str:
        return self.eviction or self.doubt or (self.weakness if strict else "")


def _weakness(info: Info, config: Info) -> str:
    if info.get("aof_enabled") != "1":
        lack, cure = "neither an append-only file nor a replica", "`appendonly yes` and `appendfsync always`"
    elif config.get("appendfsync", "always") != "always":
        lack, cure = f"`appendfsync {config['appendfsync']}` and no replica", "`appendfsync always`"
    elif config.get("no-appendfsync-on-rewrite") == "yes":
        lack, cure = "`no-appendfsync-on-rewrite yes` and no replica", "it to no"
    else:
        return ""
    return f"Redis has {lack}, so a crash would lose counts: set {cure}, or pass --allow-volatile-redis"
