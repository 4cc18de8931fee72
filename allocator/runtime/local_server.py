"""How the commands on a machine find the server that runs there: a private file in the data directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import platformdirs

FILE_NAME = "server.json"


class LocalServer(msgspec.Struct, frozen=True):
    url: str
    admin_token: str
    server_token: str
    redis_url: str | None = None  # for backups; None for a demo


def data_dir_or_default(given: Path | None) -> Path:
    chosen = given or os.environ.get("ALLOCATOR_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("allocator")


def find_server(data_dir: Path | None = None) -> LocalServer | None:
    """The server that is running on this data directory, if any.

    A killed server's file is not locked, and is ignored: its port may be someone else's by now.
    """
    with suppress(FileNotFoundError), open(data_dir_or_default(data_dir) / FILE_NAME, "rb") as file:
        import fcntl  # Windows lacks it, and runs the client but no server.

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return msgspec.json.decode(file.read(), type=LocalServer)
    return None


@contextmanager
def announce(server: LocalServer, data_dir: Path) -> Iterator[None]:
    """Make `find_server` give this server while the block runs."""
    import fcntl

    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = data_dir / FILE_NAME
    descriptor, draft = tempfile.mkstemp(dir=data_dir)  # mode 0600
    with open(descriptor, "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.json.encode(server))
        file.flush()
        os.register_at_fork(after_in_child=file.close)  # Or the lock would outlive a killed server.
        os.replace(draft, path)
        try:
            yield
        finally:
            with suppress(FileNotFoundError):
                if os.path.samestat(path.stat(), os.fstat(descriptor)):
                    path.unlink()


def update_tokens(data_dir: Path, before: dict[str, str], after: dict[str, str]) -> None:
    """After a restore, a server that ran on the store's generated tokens has the backup's."""
    if local := find_server(data_dir):
        names = [name for name in ("admin_token", "server_token") if getattr(local, name) == before.get(name)]
        if names:
            # In place, because the server's lock on this very file shows that it is alive.
            changed = msgspec.structs.replace(local, **{name: after[name] for name in names})
            (data_dir / FILE_NAME).write_bytes(msgspec.json.encode(changed))
