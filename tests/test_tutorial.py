"""docs/tutorial.md, followed from top to bottom in one shell. Only the server's address differs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import DOCS

NUMBER = re.compile(r"[<>]?([-+]?\d[\d,]*(?:\.\d+)?)(%?)")
NEXT_COMMAND = "--- next command ---"


def steps(page):
    """Each command of the page, with the output that it quotes."""
    console = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    return [step.split("\n", 1) for step in re.split(r"^\$ ", console, flags=re.MULTILINE)[1:]]


def words(output):
    return NUMBER.sub("N", output).split()


def figures(output, unit):
    return [float(number.replace(",", "")) for number, sign in NUMBER.findall(output) if sign == unit]


def without_epoch(output):
    return re.sub(r'"epoch":\d+', "", output)


def test_each_command_prints_what_the_page_quotes(start_server, tmp_path):
    server = start_server()
    page = (DOCS / "tutorial.md").read_text("utf-8").replace("http://127.0.0.1:8000", server.url)
    for name, text in re.findall(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    script = f"\necho '{NEXT_COMMAND}'\n".join(command for command, _ in steps(page))
    env = server.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    for (command, quoted), printed in zip(steps(page), done.stdout.split(NEXT_COMMAND), strict=True):
        if command.startswith("allocator status"):
            # The split is random, so the figures move a little from run to run.
            assert words(printed) == words(quoted)
            assert figures(printed, "%") == pytest.approx(figures(quoted, "%"), abs=5)
            assert figures(printed, "") == pytest.approx(figures(quoted, ""), rel=0.25, abs=0.15)
        else:
            # How many epochs have closed depends on the machine's speed.
            assert without_epoch(printed).split() == without_epoch(quoted).split()
    assert "raises purchase" in (tmp_path / "delivery.html").read_text("utf-8")
