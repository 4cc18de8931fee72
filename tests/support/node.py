"""Packages from npm, installed once into a folder that git ignores."""

import subprocess
from hashlib import sha256
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".npm_cache"


def npm_install(*pinned):
    """The `node_modules` folder that holds them."""
    folder = CACHE / sha256(" ".join(pinned).encode()).hexdigest()[:12]
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        quiet = ["--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier", "--ignore-scripts"]
        subprocess.run(["npm", "install", "--prefix", folder, *quiet, *pinned], check=True)
        (folder / "installed").touch()
    return folder / "node_modules"
