"""Packages from npm, installed once into a folder that git ignores, and our own package."""

import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".npm_cache"
PACKAGE = Path(__file__).parents[2] / "clients/js"
QUIET = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]


def npm_install(*pinned):
    """The `node_modules` folder that holds them."""
    folder = CACHE / sha256(" ".join(pinned).encode()).hexdigest()[:12]
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["npm", "install", "--prefix", folder, "--no-package-lock", *QUIET, *pinned], check=True
        )
        (folder / "installed").touch()
    return folder / "node_modules"


def project_with_package(folder, *pinned):
    """Makes `folder` a project with what `npm pack` gives for clients/js, and these packages."""
    if not (PACKAGE / "node_modules").exists():
        subprocess.run(["npm", "ci", *QUIET], cwd=PACKAGE, check=True)
    # From a copy, since packing compiles, and several tests may pack at once.
    copy = shutil.copytree(PACKAGE, folder / "source", ignore=shutil.ignore_patterns("node_modules", "dist"))
    (copy / "node_modules").symlink_to(PACKAGE / "node_modules")
    subprocess.run(["npm", "pack", "--silent", "--pack-destination", folder], cwd=copy, check=True)
    shutil.rmtree(copy)
    (folder / "package.json").write_text('{"private": true, "type": "module"}')
    packages = [*folder.glob("ab-allocator-*.tgz"), *pinned]
    subprocess.run(["npm", "install", "--prefer-offline", *QUIET, *packages], cwd=folder, check=True)
    return folder
