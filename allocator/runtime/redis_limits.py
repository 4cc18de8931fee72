"""How much memory the embedded Redis may take, and keeping it up for reading while its disk is full."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MIB = 2**20
SERVER_BYTES = 512 * MIB  # left for the workers, the monitor and the analysts
SMALLEST_LIMIT = 64 * MIB

# By the controllers that a line of /proc/self/cgroup names: none in cgroup v2, and "memory" in v1.
CGROUP_LIMITS = {
    "": ("sys/fs/cgroup", "memory.max"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
}


def default_memory_limit(root: Path = Path("/")) -> int:
    """Half of what the server leaves, because Redis can double while it rewrites its append-only file.

    At the limit Redis refuses writes and says so. Without one, the kernel would kill some process instead.
    """
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = min([physical, *_cgroup_limits(root)])
    return max((memory - SERVER_BYTES) // 2, SMALLEST_LIMIT)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """What a container or a systemd unit allows this process's control group, and each group above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers in CGROUP_LIMITS:
            mount, name = CGROUP_LIMITS[controllers]
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):
                # A container does not see the groups above its own, and "max" means no limit.
                with suppress(OSError, ValueError):
                    yield int((root / mount / folder / name).read_text())


# A Redis that syncs every write exits when one fails. Started again as it was, it would exit at the next.
ROOM = 256 * 1024  # bytes; more than one script call writes

# It has no replica, so Redis refuses every command that writes. It still logs the keys that expire, and
# unless it must sync them at once, it outlives failing to.
READ_ONLY = {"min-replicas-to-write": "1", "appendfsync": "everysec"}
WRITABLE = {"min-replicas-to-write": "0", "appendfsync": "always"}


def why_no_room(folder: Path) -> str | None:
    """What the system says to a trial write, if that fails.

    It is made as far into its file as Redis's next write would be, so it meets a limit on file sizes too.
    """
    sizes = [path.stat().st_size for path in folder.glob("appendonlydir/*.incr.aof")]
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.seek(max(sizes, default=0))
            trial.write(os.urandom(ROOM))  # zeros might be compressed away
            trial.flush()
            os.fsync(trial.fileno())
    except OSError as error:
        return error.strerror
    return None
