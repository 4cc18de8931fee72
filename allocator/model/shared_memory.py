"""Numbers that the workers of one server have in common, and that outlive any one of them."""

import fcntl
import mmap
import os
import sys
import tempfile


class SharedMemory:
    """Doubles, all 0 at first. Make it before forking. A page costs nothing until it is used."""

    def __init__(self, length: int) -> None:
        if sys.platform == "linux":  # where a container may have nowhere to write
            self._file = open(os.memfd_create("allocator"), "r+b")  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(8 * length)
        self.numbers = memoryview(mmap.mmap(self._file.fileno(), 0)).cast("d")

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
