"""A worker's side of an export: it starts the process, and passes its bytes on."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator
from contextlib import closing
from subprocess import PIPE

from msgspec import json

from allocator.model.errors import AllocatorError, Unavailable
from allocator.service.export import writer

MOST_AT_ONCE = 4  # for each worker
CHUNK = 65_536

_ERRORS = {str(error.status): error for error in AllocatorError.__subclasses__()}
_turns = asyncio.Semaphore(MOST_AT_ONCE)


async def chunks(order: writer.ExportOrder) -> AsyncGenerator[bytes]:
    """Ends without an error only if the file is whole."""
    if _turns.locked():
        raise Unavailable(f"{MOST_AT_ONCE} exports are running already: try again when one has ended")
    async with _turns:
        # A real pipe, since uvloop would give a socket, which DuckDB cannot open by name.
        reading, writing = os.pipe()
        with open(reading, "rb", 0) as ours:
            with open(writing, "wb", 0) as theirs:
                process = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-m", writer.__name__, stdin=PIPE, stdout=theirs, stderr=PIPE
                )
            loop, output = asyncio.get_running_loop(), asyncio.StreamReader()
            # The order holds Redis's password, so it stays off the command line.
            ending = asyncio.create_task(process.communicate(json.encode(order)))
            try:
                pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), ours)
                with closing(pipe):
                    while chunk := await output.read(CHUNK):
                        yield chunk
                _, complaint = await ending
            finally:
                if process.returncode is None:
                    process.kill()
    if process.returncode:
        status, _, cause = complaint.decode(errors="replace").rstrip().rpartition("\n")[2].partition(" ")
        if status in _ERRORS:
            raise _ERRORS[status](cause)
        raise Unavailable(f"the export's process ended with status {process.returncode}. {cause}".strip())
