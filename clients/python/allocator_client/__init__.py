"""The Python client of Allocator, an experimentation and bandit server."""

from pathlib import Path
from pkgutil import extend_path

# The server brings its own copy of this package, which has no `model` folder because it uses the server's.
# Where both are installed that copy is used, so the two share one set of classes whatever their versions.
__path__ = [min(extend_path(__path__, __name__), key=lambda copy: Path(copy, "model").is_dir())]

from allocator_client.public import *  # noqa: F403
