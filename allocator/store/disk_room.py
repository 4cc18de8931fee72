"""Keeping the embedded Redis up, for reading, while its disk is full.

A Redis that syncs every write exits when one fails. Started again as it was, it would exit at the next.
"""

import os
import tempfile
from pathlib import Path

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
