import re
from pathlib import Path

from allocator import Client
from allocator.cli.main import build_group

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run_and_their_assertions_hold(start_server, monkeypatch):
    server = start_server()
    monkeypatch.setenv("ALLOCATOR_URL", server.url)
    monkeypatch.setenv("ALLOCATOR_ADMIN_TOKEN", server.admin_token)
    monkeypatch.setenv("ALLOCATOR_SERVER_TOKEN", server.server_token)
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(compile("\n".join(examples), "the examples of python.md", "exec"), {})
    assert server.admin.get("/v1/experiments/checkout").json()["winner"] == "green"


def test_every_method_and_command_is_listed():
    def unlisted(names, page):
        return set(names) - set(re.findall(r"`(?:client\.)?([\w-]+)", page.read_text(encoding="utf-8")))

    assert not unlisted((name for name in dir(Client) if not name.startswith("_")), PAGE)
    assert not unlisted(build_group().commands, PAGE.with_name("cli.md"))
