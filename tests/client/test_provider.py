"""Our provider and OpenFeature's own for OFREP, both through the real SDK."""

import asyncio

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode
from openfeature.track import TrackingEventDetails

from allocator_client.openfeature import AllocatorProvider
from tests.support.trial import Trial, people


def sdk_with(provider):
    api.set_provider_and_wait(provider)
    yield api.get_client()
    api.shutdown()


@pytest.fixture
def ours(backend):
    yield from sdk_with(AllocatorProvider(backend))


@pytest.fixture(params=["ours", "OFREP"])
def sdk(request, server, backend):
    remote = OFREPProvider(server.url, headers_factory=lambda: dict(server.backend.headers))
    yield from sdk_with(AllocatorProvider(backend) if request.param == "ours" else remote)


def with_payloads(server, *payloads, **fields):
    return Trial(
        server, variants=[{"key": f"v{at}", "payload": one} for at, one in enumerate(payloads)], **fields
    )


@pytest.mark.parametrize(
    ("kind", "default", "payloads", "values"),
    [
        ("float", 0.5, [1, 0.9], [1.0, 0.9]),
        ("float", 0.5, [None, 0.9], [0.5, 0.9]),
        ("integer", 7, [None, 0], [7, 0]),
        ("boolean", False, [None, True], [False, True]),
        ("object", {"a": 1}, [None, {}], [{"a": 1}, {}]),
        ("string", "Buy", [None, "Buy now"], ["Buy", "Buy now"]),
        ("string", "x", [None, None], ["v0", "v1"]),
    ],
)
def test_everyone_who_is_counted_gets_the_variants_value(sdk, server, kind, default, payloads, values):
    trial, seen = with_payloads(server, *payloads), {}
    for subject in people(60):
        details = getattr(sdk, f"get_{kind}_details")(trial.key, default, EvaluationContext(subject))
        assert (details.error_code, details.reason) == (None, "SPLIT")
        seen[details.variant] = details.value
        if len(seen) == 2:
            break
    assert seen == {"v0": values[0], "v1": values[1]}


def test_values_of_several_types_enrol_nobody(sdk, server):
    trial = with_payloads(server, "ten", 10)
    details = sdk.get_string_details(trial.key, "none", EvaluationContext("ann"))
    assert (details.value, trial.counts()) == ("none", (0, 0))
    assert "several types" in details.error_message


def test_a_list_in_the_context_is_targeted(sdk, server):
    trial = Trial(server, targeting={"not": {"attribute": "roles", "in": ["staff"]}})

    def reason(subject, roles):
        context = EvaluationContext(subject, {"roles": roles, "address": {"city": "Graz"}})
        return sdk.get_string_details(trial.key, "", context).flag_metadata["reason"]

    assert [reason("ann", ["buyer", "staff", {}]), reason("bob", ["buyer"])] == ["excluded", "assigned"]


def test_same_as_in_the_context_links(sdk, server):
    trial, (cookie, user) = Trial(server), people(2)
    variant = trial.assign(cookie)["variant"]
    assert sdk.get_string_value(trial.key, "", EvaluationContext(user, {"same_as": cookie})) == variant
    assert (trial.track(user), trial.counts()) == ("counted", (1, 1))


def test_ours_enrols_nobody_on_an_error_and_reads_whole_numbers_as_floats(ours, server):
    trial, ann = with_payloads(server, 2, 2), EvaluationContext("ann")
    for key, context, code in [
        (trial.key, ann, ErrorCode.TYPE_MISMATCH),
        ("missing", ann, ErrorCode.FLAG_NOT_FOUND),
        (trial.key, EvaluationContext("None"), ErrorCode.TARGETING_KEY_MISSING),
        (trial.key, EvaluationContext("x" * 300), ErrorCode.INVALID_CONTEXT),
    ]:
        details = ours.get_boolean_details(key, True, context)
        assert (details.value, details.error_code) == (True, code)
    assert trial.counts() == (0, 0)
    assert asyncio.run(ours.get_float_value_async(trial.key, 0.5, ann)) == 2


def test_ours_tracks(ours, server, backend, caplog):
    trial, (cookie, user) = Trial(server, metrics=[{"key": "buy", "type": "value"}]), people(2)
    ours.get_string_value(trial.key, "", EvaluationContext(cookie))
    order = TrackingEventDetails(9.5, {"id": "order-1", "kind": "shoes", "items": [1, 2]})
    for context in (None, *[EvaluationContext(user, {"same_as": cookie})] * 2):
        ours.track(trial.event, context, order)
    backend.flush()
    assert (trial.sum("total"), "was not tracked" in caplog.text) == (9.5, True)
