import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from allocator.runtime.embedded_redis import find_program

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT], check=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    folders = {
        "allocator": "allocator",
        "clients/python/allocator_client": "allocator/_bundled/allocator_client",
    }
    files = {
        f"{packed}/{path.relative_to(ROOT / source)}"
        for source, packed in folders.items()
        for path in (ROOT / source).rglob("[!.]*")
        if path.is_file() and path.suffix != ".pyc"
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files | {
            "ab_allocator.pth"
        }


def test_the_installed_wheel_serves_outside_the_checkout(wheel, tmp_path, start_server):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    # This lends the dependencies but not the checkout, since the .pth files of a lent folder are not read.
    site = next(tmp_path.glob("lib/*/site-packages"))
    (site / "lent.pth").write_text(sysconfig.get_path("purelib"))
    env = {"PATH": os.path.dirname(find_program()), "PYTHONPATH": ""}
    where = [python, "-c", "import allocator; print(allocator.__file__)"]
    assert subprocess.check_output(where, cwd=tmp_path, env=env, text=True).startswith(str(site))

    server = start_server(program=[tmp_path / "bin" / "allocator"], env=env)
    experiment = {"variants": [{"key": "control"}, {"key": "green"}], "metrics": [{"key": "purchase"}]}
    server.admin.put("/v1/experiments/checkout", json=experiment).raise_for_status()
    server.anyone.post("/v1/assign", json={"experiment": "checkout", "subject": "u"}).raise_for_status()
    server.anyone.post("/v1/events", json={"subject": "u", "event": "purchase"}).raise_for_status()

    variants = server.admin.get("/v1/experiments/checkout/status").json()["metrics"][0]["variants"]
    assert sorted((variant["subjects"], variant["conversions"]) for variant in variants) == [(0, 0), (1, 1)]
    assert server.anyone.get("/allocator.js").status_code == 200
