"""Saving an export, which may be larger than memory."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from allocator.model.errors import Invalid, Unavailable
from allocator.model.export import Format
from allocator_client.connections import Connection
from allocator_client.wire import RemoteServer, require_success

LONGEST_SILENCE = 300.0  # seconds; a report is slow to make, and Parquet comes a row group at a time


class CutShort(Unavailable):
    """The answer broke off after it had begun."""


def _chunks(server: RemoteServer, path: str) -> Iterator[bytes]:
    request, begun = server.request("GET", path, timeout=LONGEST_SILENCE), False
    try:
        with closing(Connection(server.address)) as connection:
            for response in connection.stream(request):
                if response.is_success:
                    begun = begun or bool(response.chunks)
                    yield from response.chunks
                    response.chunks.clear()
    except OSError as error:
        if begun:
            raise CutShort(f"the export was cut short, and nothing was saved: {error}") from None
        raise server.unreachable(error) from None
    require_success(request, response)


def _download(server: RemoteServer, path: str, to: Path, progress: Callable[[int], object]) -> None:
    with to.open("wb") as file:
        for chunk in _chunks(server, path):
            progress(file.write(chunk))


def _format_of(to: Path, format: Format | None) -> Format:
    """It also checks the place to save to."""
    format = format or ("parquet" if to.suffix.lower() == ".parquet" else "csv")
    if to.suffix.lower() != f".{format}":
        raise Invalid(
            f"the name of an export must end in .csv or .parquet, as its format is, not {to.name!r}"
        )
    if not to.parent.is_dir():
        raise Invalid(f"there is no folder {str(to.parent)!r}")
    return format


def save_table(
    server: RemoteServer, path: str, query: str, to: Path, progress: Callable[[int], object]
) -> Path:
    """The file appears, or replaces an older one, only once it is whole."""
    format = _format_of(to, None)
    with TemporaryDirectory(prefix=".export-", dir=to.parent) as folder:
        _download(server, f"{path}?format={format}&{query}", Path(folder, "rows"), progress)
        return Path(folder, "rows").replace(to)


def save_export(
    server: RemoteServer,
    experiment: str,
    to: Path,
    format: Format | None,
    phase: int | None,
    progress: Callable[[int], object],
) -> Path:
    """Neither file appears, or replaces an older one, until both are whole."""
    format = _format_of(to, format)
    sidecar = to.with_suffix(".sidecar.json")
    of_phase = f"phase={'' if phase is None else phase}"  # the server takes an empty one as left out
    with TemporaryDirectory(prefix=".export-", dir=to.parent) as folder:
        rows, sidecar_draft = Path(folder, "rows"), Path(folder, "sidecar")
        try:
            _download(server, f"{experiment}/export?format={format}&{of_phase}", rows, progress)
        except CutShort:
            # Whatever broke the export is likely to refuse this too, and to say why.
            _download(server, f"{experiment}/export/sidecar?{of_phase}", sidecar_draft, progress)
            raise
        _download(server, f"{experiment}/export/sidecar?{of_phase}", sidecar_draft, progress)
        sidecar_draft.replace(sidecar)
        rows.replace(to)
    return sidecar
