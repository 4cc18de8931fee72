import pytest

from allocator.cli.main import main


@pytest.fixture
def run(server, monkeypatch, capsys):
    """Runs a command on the shared server's machine, and gives its exit status, output and errors."""
    monkeypatch.setenv("ALLOCATOR_DATA_DIR", str(server.data_dir))

    def run(*args):
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        return (ended.value.code or 0, *capsys.readouterr())

    return run
