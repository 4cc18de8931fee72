import pytest

from tests.support.server import Server


@pytest.fixture(scope="package")
def journalled(tmp_path_factory):
    """A server with a journal and two workers that these tests share, each with its own experiment."""
    shared = Server(tmp_path_factory.mktemp("journalled"), "--workers", 2, "--journal-attribute", "country")
    yield shared
    shared.stop()
