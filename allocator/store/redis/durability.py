"""What a primary must do before one of its writes may be acknowledged."""

from math import inf
from time import monotonic

SILENT_SECONDS = 3  # a replica reports every second
# Outside a cluster nobody says whether a replica has died or has been promoted. This is long enough for
# whatever promotes one to demote the old primary.
HOLD_SECONDS = 15
SYNC = {"appendfsync": "always", "no-appendfsync-on-rewrite": "no"}

Info = dict[str, str]


def parse_info(reply: bytes) -> Info:
    return dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)


def replica_states(info: Info) -> list[str]:
    """Of the replicas that are in touch: "online", or a stage of the first copy."""
    described = (info.get(f"slave{number}", "") for number in range(int(info.get("connected_slaves", 0))))
    replicas = [dict(field.split("=", 1) for field in text.split(",")) for text in described if text]
    return [r["state"] for r in replicas if r["state"] != "online" or int(r["lag"]) < SILENT_SECONDS]


class Durability:
    """What was last seen of one node."""

    def __init__(self) -> None:
        self.info: Info = {}
        self.lazy_sync: list[str] = []  # the settings that let it answer before the disk has a write
        self.replicated = False  # a replica must confirm each write
        # Each of these is empty, or says why a write would not be safe.
        self.eviction = self.lost_replica = self.volatility = ""
        self._held_until = -inf

    def update(self, info: Info, promotable: bool | None) -> None:
        """`promotable` is whether this node has a replica that its cluster takes to be alive and filled."""
        states = replica_states(info)
        if states:
            self._held_until = -inf
        elif self.replicated:
            self._held_until = monotonic() + HOLD_SECONDS
        self.info, self.replicated = info, "online" in states
        self.eviction = self.lost_replica = self.volatility = ""
        if info.get("role") != "master":
            return

        missing = monotonic() < self._held_until if promotable is None else promotable
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            self.eviction = (
                f"Redis has maxmemory-policy {policy}, which would drop subjects in silence: "
                "set it to noeviction"
            )
        if missing and not self.replicated:
            # If it has been promoted, this node will throw away what it stores, append-only file or not.
            self.lost_replica = "Redis has lost touch with its replica, which may be taking over"
        if self.replicated:
            return
        if info.get("aof_enabled") != "1":
            self.volatility = (
                "Redis has neither an append-only file nor a replica, so a restart would lose counts: "
                "set `appendonly yes` and `appendfsync always`, or pass --allow-volatile-redis"
            )
        # With `min-replicas-to-write`, which this field shows, Redis refuses the writes itself.
        elif self.lazy_sync and "min_slaves_good_slaves" not in info:
            self.volatility = (
                f"Redis has `{'` and `'.join(self.lazy_sync)}` and no replica, so a crash would lose counts: "
                "set `appendfsync always` and `no-appendfsync-on-rewrite no`, or pass --allow-volatile-redis"
            )

    @property
    def embedded(self) -> bool:
        """Without a port, it can have no replica."""
        return self.info.get("tcp_port") == "0"

    @property
    def loading(self) -> bool:
        return self.info.get("loading") == "1"

    def objection(self, strict: bool) -> str:
        return self.eviction or self.lost_replica or (self.volatility if strict else "")
