"""Makes the client stand alone, by packing the server's definitions into it.

The source imports them from `allocator`, so that they are written once. A wheel or an sdist gets a copy of
them under `allocator_client`, and its imports are pointed there.
"""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHARED_FILES = ("model/**/*.py", "tls.py")
SHARED_IMPORT = re.compile(rb"^( *from )allocator\.", re.MULTILINE)


class StandAlone(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version == "editable":
            return
        client = Path(self.root, "allocator_client")
        sources = [(client, "*.py"), (client, "py.typed")]
        # An sdist has its copy already.
        shared = client if (client / "model").is_dir() else Path(self.root, "../../allocator")
        sources += [(shared, pattern) for pattern in SHARED_FILES]
        for folder, pattern in sources:
            for source in folder.glob(pattern):
                copy = Path(self._folder.name, source.relative_to(folder))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(SHARED_IMPORT.sub(rb"\1allocator_client.", source.read_bytes()))
        build_data["force_include"][self._folder.name] = "allocator_client"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
