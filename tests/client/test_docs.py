import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run_and_their_assertions_hold(start_server, monkeypatch):
    server = start_server()
    monkeypatch.setenv("ALLOCATOR_URL", server.url)
    monkeypatch.setenv("ALLOCATOR_ADMIN_TOKEN", server.admin_token)
    monkeypatch.setenv("ALLOCATOR_SERVER_TOKEN", server.server_token)
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec(compile("\n".join(examples), "the examples of python.md", "exec"), {})
    assert server.admin.get("/v1/experiments/checkout").json()["winner"] == "green"
