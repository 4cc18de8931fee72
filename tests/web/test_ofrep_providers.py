"""OpenFeature's own providers against the server, starting with the manual's examples."""

# ruff: noqa: F401

import json

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode

from tests.support.browser import browser, new_page, page
from tests.support.green import Green
from tests.support.manual import Manual
from tests.support.node import npm_install
from tests.support.site import site

VARIANTS = {"Buy": "control", "Buy now": "urgent"}
MODULES = {
    "@openfeature/core": ("1.12.0", "dist/esm/index.js"),
    "@openfeature/ofrep-core": ("2.3.0", "index.esm.js"),
    "@openfeature/ofrep-web-provider": ("0.4.3", "index.esm.js"),
    "@openfeature/web-sdk": ("1.10.0", "dist/esm/index.js"),
}


@pytest.fixture(autouse=True)
def _forget_the_provider():
    yield
    api.shutdown()


@pytest.mark.parametrize("example", [0, 1], ids=["ours", "OFREP"])
def test_the_manuals_python_examples(server, monkeypatch, example):
    manual, names = Manual("openfeature.md", server), {}
    monkeypatch.setenv("ALLOCATOR_SERVER_TOKEN", server.server_token)
    exec(manual.examples("python")[example], names)
    assert manual.conversions("checkout") == {VARIANTS[names["label"]]: (1, 1)}


def test_the_python_provider_reads_every_type_and_error(server, key):
    api.set_provider(OFREPProvider(server.url, headers_factory=lambda: dict(server.backend.headers)))
    client, user, trial = api.get_client(), EvaluationContext("user-1", {"tags": ["a"]}), Green(server, key)
    for read, default, payload in [
        (client.get_boolean_details, True, False),
        (client.get_integer_details, 1, 3),
        (client.get_float_details, 0.5, 2.0),
        (client.get_object_details, {}, {"steps": [1]}),
    ]:
        server.admin.delete(trial.path)
        trial.put(payload, server_only=True)
        details = read(key, default, user)
        assert (details.value, details.variant, details.reason) == (payload, "green", "SPLIT"), details
    assert trial.counts() == {"green": (1, 0)}

    for flag, context, code in [
        ("missing", user, ErrorCode.FLAG_NOT_FOUND),
        (key, None, ErrorCode.TARGETING_KEY_MISSING),
        (key, EvaluationContext("x" * 300), ErrorCode.INVALID_CONTEXT),
    ]:
        details = client.get_string_details(flag, "default", context)
        assert (details.value, details.error_code) == ("default", code)


@pytest.mark.extra
def test_the_manuals_web_example_in_chromium_and_polling_by_etag(page, site, server, key):
    manual, unread = Manual("openfeature.md", server), Green(server, key).put()
    folder = npm_install(*(f"{name}@{version}" for name, (version, _) in MODULES.items()))
    imports = {
        name: site.publish((folder / name / file).read_text(), headers={"content-type": "text/javascript"})
        for name, (_, file) in MODULES.items()
    }
    example = "".join(manual.examples("js")).replace("600_000", "100")
    with page.expect_response(lambda response: response.status == 304):
        page.goto(
            site.publish(f"""<script type=importmap>{json.dumps({"imports": imports})}</script>
                <script type=module>{example}
                window.shown = label; window.flags = OpenFeature.getClient()</script>""")
        )
    shown = page.wait_for_function("window.shown").json_value()
    assert manual.conversions("checkout") == {VARIANTS[shown]: (1, 1)}
    assert unread.counts() == {}

    unread.put("Greener")
    page.wait_for_function("key => flags.getStringValue(key, '') == 'Greener'", arg=key)
    unread.reaches(1, 0)
