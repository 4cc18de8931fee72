"""Where a journal's files are kept: in a folder, or in an S3 bucket. No file changes once it is there.

Both have a local folder, which DuckDB reads and writes. For a bucket, that holds copies.
"""

import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from platformdirs import user_cache_path

S3 = "s3://"


class Storage(ABC):
    """Names have one slash, as in "files/events-1-9.parquet". Every failure is an OSError."""

    def __init__(self, local: Path) -> None:
        self.local = local

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def put(self, name: str, draft: Path) -> None:
        """Store a draft, whole and durably. Raises FileExistsError if the name is taken."""

    @abstractmethod
    def fetch(self, name: str) -> Path:
        """The file's path on this machine."""

    @abstractmethod
    def delete(self, names: Collection[str]) -> None: ...

    @abstractmethod
    def keep_copies(self, names: Collection[str]) -> None:
        """Remove this machine's copies of all other files."""

    def destroy(self) -> None:
        shutil.rmtree(self.local, ignore_errors=True)

    def folder(self, name: str) -> Path:
        """A local folder, which only this user can read."""
        self.local.mkdir(0o700, parents=True, exist_ok=True)
        (self.local / name).mkdir(exist_ok=True)
        return self.local / name

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path to write to. What a killed process leaves there is removed by `upkeep`."""
        path = self.folder("drafts") / secrets.token_hex(8)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder(Storage):
    """Not obstore's LocalStore, because that never syncs a file, and Redis forgets what has been put here."""

    def names(self, folder: str) -> list[str]:
        try:
            return [f"{folder}/{name}" for name in os.listdir(self.local / folder)]
        except FileNotFoundError:
            return []

    def read(self, name: str) -> bytes:
        return (self.local / name).read_bytes()

    def put(self, name: str, draft: Path) -> None:
        path = self.local / name
        if not path.parent.exists():
            for parent in self.folder(path.parent.name).parents[:3]:
                with suppress(PermissionError):  # then we did not make it either
                    _sync(parent)
        _sync(draft)
        os.link(draft, path)
        _sync(path.parent)

    def fetch(self, name: str) -> Path:
        return self.local / name

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            (self.local / name).unlink(missing_ok=True)

    def keep_copies(self, names: Collection[str]) -> None:
        """A folder has none."""


class Bucket(Storage):
    """Its address and credentials come from the AWS_ variables."""

    def __init__(self, url: str) -> None:
        from obstore.store import S3Store

        super().__init__(user_cache_path("allocator") / "journal" / url.rpartition("/")[2])
        self._url = url
        with self._errors():
            # The drain tries again by itself, and can raise its alarm only once a call has failed.
            self._store = S3Store.from_url(
                url, retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
            )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from obstore import exceptions

        try:
            yield
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise FileExistsError from None
        except exceptions.BaseError as error:
            raise OSError(f"{self._url}: {str(error).splitlines()[0]}") from None

    def names(self, folder: str) -> list[str]:
        with self._errors():
            return [found["path"] for found in self._store.list(folder).collect()]

    def read(self, name: str) -> bytes:
        with self._errors():
            return bytes(self._store.get(name).bytes())

    def put(self, name: str, draft: Path) -> None:
        with self._errors():
            self._store.put(name, draft, mode="create")
        if name.startswith("files/"):
            os.replace(draft, self.folder("files") / name.removeprefix("files/"))

    def fetch(self, name: str) -> Path:
        path = self.folder("files") / name.removeprefix("files/")
        if not path.exists():
            with self.draft() as draft, self._errors():
                with draft.open("wb") as file:
                    file.writelines(self._store.get(name).stream())
                _sync(draft)
                os.replace(draft, path)
        return path

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            (self.local / name).unlink(missing_ok=True)
        if names:
            with self._errors():
                self._store.delete(list(names))

    def keep_copies(self, names: Collection[str]) -> None:
        for path in self.local.glob("files/*"):
            if f"files/{path.name}" not in names:
                path.unlink(missing_ok=True)

    def destroy(self) -> None:
        self.delete(self.names("manifests") + self.names("files"))
        super().destroy()


def storage_at(location: str) -> Storage:
    return Bucket(location) if location.startswith(S3) else Folder(Path(location))
