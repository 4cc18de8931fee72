"""A real `allocator serve` process, with a data directory of its own."""

import os
import sys
from contextlib import suppress

import httpx
import psutil

from allocator.runtime.child_process import ChildProcess
from allocator.runtime.local_server import find_server
from tests.support.preloaded import ForkedCommand
from tests.support.waiting import wait_for

ALLOCATOR = (sys.executable, "-m", "allocator")


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Server:
    """One worker, a free port and the embedded Redis, unless `args` say otherwise."""

    preloaded = None  # the tests' `Preloaded`. The benchmark has none, and so times real starts

    def __init__(self, folder, *args, env=None, program=ALLOCATOR, command="serve"):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.env = os.environ | {"ALLOCATOR_DATA_DIR": str(folder / "data")} | (env or {})
        self.data_dir = folder / self.env["ALLOCATOR_DATA_DIR"]
        self.port = 0
        self._program, self._command = program, command
        # Another program, or a variable that Python or a library reads as it loads, needs a real start.
        self._may_fork = program == ALLOCATOR and all(name.startswith("ALLOCATOR_") for name in env or ())
        self._args = [str(arg) for arg in args]
        self._clients = []
        self.start()

    def start(self):
        """Start, or start again on the same port and data, and wait until it is ready."""
        arguments = [self._command, "--port", str(self.port), "--workers", "1", *self._args]
        ready_before = self.log.count(" is ready at ")
        place = {"log": self.folder / "server.log", "cwd": self.folder, "env": self.env}
        if self.preloaded and self._may_fork:
            self._child = ForkedCommand(self.preloaded, arguments, **place)
        else:
            self._child = ChildProcess([*self._program, *arguments], **place)
        self.process = self._child.process
        try:
            wait_for(lambda: self.log.count(" is ready at ") > ready_before or not self._child.running, 60)
            found = find_server(self.data_dir)
            assert found, f"the server did not start:\n{self.log}"
        except BaseException:
            self.stop()
            raise
        self.url, self.admin_token, self.server_token = found.url, found.admin_token, found.server_token
        self.port = httpx.URL(self.url).port
        self.admin = self.client(self.admin_token)
        self.backend = self.client(self.server_token)
        self.anyone = self.client()

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # verify=False only saves loading the certificates: this is plain HTTP.
        client = httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False)
        self._clients.append(client)
        return client

    @property
    def log(self):
        path = self.folder / "server.log"
        return path.read_text() if path.exists() else ""

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True) if self._child.running else []

    def running(self, word):
        """Its descendants that have this in their command line. Any of them may end while we look."""
        found = []
        for process in self.descendants():
            with suppress(psutil.Error):
                found += [process] if word in " ".join(process.cmdline()) else []
        return found

    def workers(self):
        return self._children(lambda child: any(c.status == "LISTEN" for c in child.net_connections("tcp")))

    def drain(self):
        """The journal's drain once it has started, or None. The guard that leads its group has its name."""

        def is_drain(child):
            with suppress(ProcessLookupError):
                if "The journal's drain" in psutil.Process(os.getpgid(child.pid)).cmdline():
                    return bool(child.net_connections("unix"))  # which its event loop opens
            return False

        return next(iter(self._children(is_drain)), None)

    def redis(self):
        """The embedded Redis's process, or None."""
        return next(iter(self._children(lambda child: child.name().endswith("-server"))), None)

    def _children(self, wanted):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if not has_ended(child) and wanted(child):
                    found.append(child)
        return found

    def stop(self):
        """SIGTERM. Returns the exit status."""
        while self._clients:
            self._clients.pop().close()
        return self._child.stop()

    def kill(self):
        """`kill -9` of every process of the server, its embedded Redis included."""
        descendants = self.descendants()
        for process in [self.process, *descendants]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.stop()
        wait_for(lambda: all(map(has_ended, descendants)))

    def restart(self):
        self.stop()
        self.start()
