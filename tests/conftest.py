import gc
import os
import uuid
from contextlib import ExitStack, closing

import pytest

from allocator.cli.machine import keep_numpy_to_one_thread
from allocator.store.keys import STATE
from tests.support import public_data, waiting
from tests.support.preloaded import Preloaded
from tests.support.redis_servers import RedisCluster, RedisServer
from tests.support.server import Server


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_developers_own_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("ALLOCATOR_") and not name.startswith("ALLOCATOR_TEST_"):
                patch.delenv(name)
        patch.setenv("ALLOCATOR_DATA_DIR", str(tmp_path_factory.mktemp("default-data")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _compiled_once():
    """Many containers set this, and each of hundreds of processes would then compile the package anew."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _loaded_once():
    with closing(Preloaded()) as Server.preloaded:
        yield


@pytest.fixture(scope="session")
def _shared_redis(tmp_path_factory):
    kind = RedisCluster if os.environ.get("ALLOCATOR_TEST_CLUSTER") == "1" else RedisServer
    store = kind(tmp_path_factory.mktemp("redis"))
    yield store
    store.stop()


@pytest.fixture(scope="session")
def _shared_server(tmp_path_factory, _shared_redis):
    shared = Server(tmp_path_factory.mktemp("server"), "--workers", 2, "--redis-url", _shared_redis.url)
    yield shared
    shared.stop()


@pytest.fixture(scope="module")
def redis_url(_shared_redis):
    """A Redis that a file's tests share with `server`: never flush it. A cluster if ALLOCATOR_TEST_CLUSTER=1.

    It is emptied after the file, or the monitor would go on reviewing every earlier test's experiment.
    """
    yield _shared_redis.url
    # With the version and the runs' ids going on, a worker that has not noticed yet is refused as stale.
    _shared_redis.empty(STATE, "admin_token", "server_token", "version", "last_run")


@pytest.fixture(scope="module")
def server(_shared_server, redis_url):
    """A server with two workers that a file's tests share, each with its own experiment keys."""
    return _shared_server


@pytest.fixture(scope="module")
def journalled(tmp_path_factory):
    """The same, with a journal."""
    shared = Server(tmp_path_factory.mktemp("journalled"), "--workers", 2, "--journal-attribute", "country")
    yield shared
    shared.stop()


@pytest.fixture(autouse=True)
def _nothing_left_to_recount(request):
    """Each event at `journalled` has every experiment recounted, so a test's own are deleted after it."""
    if "journalled" not in request.fixturenames:
        yield
        return
    admin = request.getfixturevalue("journalled").admin

    def keys():
        return {one["key"] for one in admin.get("/v1/experiments").json()["experiments"]}

    before = keys()
    yield
    for own in keys() - before:
        admin.delete(f"/v1/experiments/{own}").raise_for_status()


@pytest.fixture(scope="module")
def second_server(tmp_path_factory, redis_url):
    """Another server on the Redis of `server`, as if behind a proxy."""
    proxied = ("--trusted-proxy", "127.0.0.1", "--public-url", "https://ab.example.com/team/")
    second = Server(tmp_path_factory.mktemp("second"), "--redis-url", redis_url, *proxied)
    yield second
    second.stop()


def _factory(kind, tmp_path_factory):
    with ExitStack() as stack:

        def start(*args, **options):
            started = kind(tmp_path_factory.mktemp(kind.__name__), *args, **options)
            stack.callback(started.stop)
            return started

        yield start


@pytest.fixture
def start_server(tmp_path_factory):
    yield from _factory(Server, tmp_path_factory)


@pytest.fixture
def start_redis(tmp_path_factory):
    yield from _factory(RedisServer, tmp_path_factory)


@pytest.fixture
def start_cluster(tmp_path_factory):
    yield from _factory(RedisCluster, tmp_path_factory)


@pytest.fixture(scope="module")
def _emptiable(tmp_path_factory):
    with ExitStack() as stack:
        redis = RedisServer(tmp_path_factory.mktemp("redis"))
        stack.callback(redis.stop)
        tokens = ("--admin-token", "chosen-admin", "--server-token", "chosen-server")
        server = Server(tmp_path_factory.mktemp("emptied"), "--redis-url", redis.url, *tokens)
        stack.callback(server.stop)
        yield server, redis


@pytest.fixture
def emptied(_emptiable):
    """A server with tokens of its own choosing, and its Redis, which holds nothing of any other test.

    A file's tests share the two processes, which is cheaper than `start_server`. Leave both running.
    """
    server, redis = _emptiable
    redis.client.flushall()
    waiting.wait_for(lambda: server.admin.get("/v1/experiments").is_success)
    return server, redis


@pytest.fixture
def key():
    """An experiment key that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def wait_for():
    return waiting.wait_for


def pytest_configure():
    """Tests run side by side, so a second thread of numpy's would only spin. It reads this on import."""
    keep_numpy_to_one_thread()


def pytest_collection_finish():
    """By now a dozen large libraries are loaded, which every full collection of garbage would walk."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """Files that use the shared server go last, so that it does not idle beside the others.

    Of each kind the slow ones go first, so that parallel runs end on short files, and together.
    """
    sharing = {item.path for item in items if "server" in item.fixturenames}
    starters = {"start_server", "start_redis", "journalled"}
    slow = {one.path for one in items if starters & set(one.fixturenames) or one.get_closest_marker("extra")}
    items.sort(key=lambda item: (item.path in sharing, item.path not in slow))


def pytest_terminal_summary(terminalreporter):
    if _forbidden_skips(terminalreporter.config):
        terminalreporter.write_line("FAILED: tests were skipped, and ALLOCATOR_TEST_NO_SKIPS=1", red=True)


def pytest_sessionfinish(session):
    if _forbidden_skips(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _forbidden_skips(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("ALLOCATOR_TEST_NO_SKIPS") != "1" or not reporter:
        return False
    reasons = {report.longrepr[2].removeprefix("Skipped: ") for report in reporter.stats.get("skipped", ())}
    return bool(reasons if public_data.DATA.exists() else reasons - {public_data.ABSENT})
