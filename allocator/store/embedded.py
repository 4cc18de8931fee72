"""The Redis that a server starts for itself: private, durable, and gone when the server is."""

import fcntl
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import redis

from allocator.model.errors import Conflict, Unavailable
from allocator.store.tether import Tethered
from allocator.store.torn_file import drop_torn_transaction

OLDEST_MAJOR_VERSION = 7
LONGEST_SOCKET_PATH = 100  # bytes
PREDECESSOR_SECONDS = 30

DURABLE = {
    "appendonly": "yes",
    "appendfsync": "always",
    "aof-load-truncated": "yes",  # A torn last write was never acknowledged.
    "save": "",
    "maxmemory-policy": "noeviction",
    "hash-max-listpack-entries": "512",
    "loglevel": "warning",
}


def find_program() -> str:
    """The first Redis or Valkey that is new enough: in the environment's `bin`, else on PATH."""
    problem = "neither redis-server nor valkey-server is installed"
    for folder in [sysconfig.get_path("scripts"), *os.get_exec_path()]:
        for name in ("redis-server", "valkey-server"):
            if program := shutil.which(name, path=folder):
                banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
                version = re.search(r"v=(\d+)", banner)
                if version and int(version[1]) >= OLDEST_MAJOR_VERSION:
                    return os.path.abspath(program)
                problem = f"{program} is too old or does not run"
    raise Unavailable(
        f"Allocator needs Redis {OLDEST_MAJOR_VERSION}.0 or later, but {problem}. "
        "Type `sudo apt-get install redis-server`, `brew install redis` or "
        "`conda install -c conda-forge redis-server`, or pass --redis-url."
    )


def redis_command(config: dict[str, str]) -> list[str]:
    return [find_program(), *(word for name, value in config.items() for word in (f"--{name}", value))]


class EmbeddedRedis:
    def __init__(self, folder: Path, socket: Path, files_lock: int) -> None:
        self.url = f"unix://{quote(str(socket))}"
        self.log = folder / "redis.log"
        self._folder = folder
        self._files_lock = files_lock
        self._command = redis_command(
            DURABLE | {"port": "0", "unixsocket": str(socket), "unixsocketperm": "600"}
        )
        self.start()

    def start(self) -> None:
        drop_torn_transaction(self._folder)
        self._child = Tethered(self._command, self.log, cwd=self._folder, pass_fds=[self._files_lock])

    def stop(self) -> int:
        return self._child.stop()

    @property
    def running(self) -> bool:
        return self._child.running

    def wait_until_loaded(self) -> None:
        """Wait for as long as Redis lives: a big append-only file takes minutes."""
        with redis.Redis.from_url(self.url, socket_timeout=5) as client:
            while self.running:
                try:
                    client.ping()
                    return
                except (redis.ConnectionError, redis.TimeoutError):  # "still loading" is one of these
                    time.sleep(0.01)
        last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(f"Redis did not start. {self.log} ends with: {last_words}")


@contextmanager
def embedded_redis(data_dir: Path) -> Iterator[EmbeddedRedis]:
    """Claim the data directory and start Redis in it, without waiting for it to load."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = data_dir.resolve() / "redis"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o700)
    with ExitStack() as stack:
        # No child inherits a lockf lock, so this one is free the moment a server dies.
        try:
            fcntl.lockf(stack.enter_context(open(folder / "server.lock", "w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise Conflict(
                f"Another server is using the data directory {data_dir}. Stop it, or pass another --data-dir."
            ) from None
        files_lock = stack.enter_context(open(folder / "files.lock", "w")).fileno()
        _outwait_predecessor(files_lock, folder)

        socket = folder / "redis.sock"
        if len(os.fsencode(socket)) > LONGEST_SOCKET_PATH:
            short = stack.enter_context(tempfile.TemporaryDirectory(prefix="allocator-", dir="/tmp"))
            socket = Path(short, socket.name)
        server = EmbeddedRedis(folder, socket, files_lock)
        stack.callback(server.stop)
        yield server


def _outwait_predecessor(files_lock: int, folder: Path) -> None:
    """Redis inherits this lock, so a killed server's Redis holds it until it has made its last write."""
    deadline = time.monotonic() + PREDECESSOR_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(files_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            time.sleep(0.02)
    raise Conflict(f"The Redis of an earlier server is still running in {folder}. End it, then start again.")
