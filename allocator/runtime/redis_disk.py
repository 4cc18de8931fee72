"""The embedded Redis's files, after a crash and on a full disk."""

import mmap
import os
import tempfile
from pathlib import Path

import hiredis

MULTI, EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"
ROOM = 256 * 1024  # bytes; more than one script call writes

# A Redis that syncs every write exits when one fails, so on a full disk it is started again to read only.
# It has no replica, so with these it refuses every command that writes. It still logs the keys that expire,
# and survives failing to, as long as it need not sync them at once.
READ_ONLY = {"min-replicas-to-write": "1", "appendfsync": "everysec"}
WRITABLE = {"min-replicas-to-write": "0", "appendfsync": "always"}


def drop_torn_transaction(folder: Path) -> None:
    """Drop a script's half-written effects from the append-only file, before Redis opens it.

    Redis itself cuts off only the last, incomplete command. It skips the rest of that transaction once but
    leaves it in the file, where the next script's EXEC ends it: one more restart, and half a script has run.
    """
    files = folder.glob("appendonlydir/appendonly.aof.*.incr.aof")
    written = [path for path in files if path.stat().st_size]
    if not written:
        return
    with max(written, key=lambda path: int(path.name.split(".")[2])).open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as contents:
            start = contents.rfind(MULTI)
            if start < 0 or contents.find(EXEC, start) >= 0 or not _only_cut_short(contents[start:]):
                return
        file.truncate(start)
        os.fsync(file.fileno())


def _only_cut_short(commands: bytes) -> bool:
    """Other damage may hide acknowledged writes, so it is left for Redis to refuse and a person to see."""
    reader = hiredis.Reader()
    reader.feed(commands)
    try:
        while reader.gets():
            pass
    except hiredis.ProtocolError:
        return False
    return True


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
