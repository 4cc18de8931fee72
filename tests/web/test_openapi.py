"""schemathesis sends each operation of the document valid and invalid requests."""

import os
import socket

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from allocator.runtime.settings import Settings
from allocator.web import openapi
from allocator.web.app import create_app
from tests.support.server import Server
from tests.support.stocked import stock

EXAMPLES = int(os.environ.get("ALLOCATOR_TEST_EXAMPLES", 6))
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
DOCUMENT = openapi.document(create_app(Settings(redis_url="redis://never-asked")).app)
# The stream never ends. What destroys the experiment comes last.
OPERATIONS = sorted(
    ((path, method) for path, item in DOCUMENT["paths"].items() for method in item if "stream" not in path),
    key=lambda operation: (operation[1] == "delete", "archive" in operation[0], "stop" in operation[0]),
)
SCHEMA = schemathesis.openapi.from_dict(DOCUMENT)


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """Should a generated webhook ever get through, its only way out is a proxy that refuses."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        server = Server(tmp_path_factory.mktemp("fuzzed"), env=env)
        stock(server)
        yield server
        server.stop()
    assert '"level": "error"' not in server.log


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_no_request_breaks_the_server_or_its_document(own, path, method):
    operation, modes = SCHEMA[path][method], list(schemathesis.GenerationMode)
    if "{key}" not in path and "requestBody" not in DOCUMENT["paths"][path][method]:
        modes = [schemathesis.GenerationMode.POSITIVE]

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.booleans())
    def send(case, unknown):
        for item in case.body if isinstance(case.body, list) else [case.body]:
            if isinstance(item, dict):
                item.pop("webhook", None)
                if "experiment" in item and not unknown:
                    item["experiment"] = "checkout"
        if "{key}" in path and method != "put" and not unknown:
            case.path_parameters = {"key": "checkout"} | ({"variant": "green"} if "{variant}" in path else {})
        headers = {"Authorization": f"Bearer {own.admin_token}"}
        case.call_and_validate(own.url, headers=headers, checks=CHECKS, timeout=60, allow_redirects=False)

    send()
