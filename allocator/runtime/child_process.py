"""Child programs that end when this process does, even by `kill -9`."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


class ChildProcess:
    """Runs a program in a process group of its own, which Ctrl-C does not reach.

    A shell in that group reads a pipe from us. Once we and our forks are gone, it sends the group SIGTERM.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: dict[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        restore_signals: bool = True,
    ) -> None:
        with log.open("ab") as output:
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", "read _; kill 0"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._guard.pid,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                restore_signals=restore_signals,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def stop(self, patience: float = 30) -> int:
        """Ask the program to end, then kill what is left of its group. Returns its exit status."""
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        if self._guard.returncode is None:  # Until the guard is reaped, nobody else can get the group's id.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        return self.process.wait()
