"""Numbers that the workers of one server have in common, and that outlive any one of them."""

import fcntl
import mmap
import os
import sys
import tempfile


class SharedMemory:
    """Doubles, all 0 at first. Make it before forking. A page costs nothing until it is used."""

    def __init__(self, length: int) -> None:
        self.numbers = memoryview(mmap.mmap(-1, 8 * length)).cast("d")
        # Nothing is written to this file: it is there to be locked.
        if sys.platform == "linux":  # A container may have nowhere to write, and Linux can lock a pipe.
            read_end, write_end = os.pipe()
            os.close(read_end)
            self._file = open(write_end, "wb")  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, amounts: dict[int, float]) -> bool:
        """False, with nothing added, while another process is adding. A killed one's lock ends with it."""
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        for index, amount in amounts.items():
            self.numbers[index] += amount
        fcntl.lockf(self._file, fcntl.LOCK_UN)
        return True

    def __del__(self) -> None:
        self._file.close()
