"""Dropping a script's half-written effects from an append-only file, before Redis opens it.

Redis itself cuts off only the last, incomplete command. It skips the rest of that transaction this once
but leaves it in the file, where the next script's EXEC ends it: one more restart, and half a script has run.
"""

import mmap
import os
from pathlib import Path

import hiredis

MULTI, EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"


def drop_torn_transaction(folder: Path) -> None:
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
