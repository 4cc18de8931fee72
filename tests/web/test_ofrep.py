"""OFREP on the wire. The shapes are those of the protocol's OpenAPI document (open-feature/protocol)."""

import pytest

from tests.support.green import Green

FLAGS = "/ofrep/v1/evaluate/flags"
USER = {"context": {"targetingKey": "user-1"}}


def bulk(client, key, body=USER):
    flags = client.post(FLAGS, json=body).json()["flags"]
    return {flag["key"].removeprefix(key): flag for flag in flags if flag["key"].startswith(key)}


@pytest.mark.parametrize(("payload", "value"), [(None, "green"), (False, False), (0, 0), ("", ""), ({}, {})])
def test_one_flag_enrols_and_its_value_is_the_payload_else_the_key(server, key, payload, value):
    trial = Green(server, key).put(payload)
    for client, reason in ((server.anyone, "assigned"), (server.backend, "returning")):
        assert client.post(f"{FLAGS}/{key}", json=USER).json() == {
            "key": key,
            "value": value,
            "variant": "green",
            "reason": "SPLIT",
            "metadata": {"reason": reason},
        }
    assert trial.counts() == {"green": (1, 0)}


def test_the_context_gives_attributes_and_the_user_agent(server, key):
    trial = Green(server, key).put(targeting={"attribute": "age", "gte": 18})

    def reasons(**fields):
        context = {"targetingKey": 17, "address": {"age": 50}, "roles": ["a"], "nickname": None, **fields}
        flag = server.anyone.post(f"{FLAGS}/{key}", json={"context": context}).json()
        return flag["reason"], flag["metadata"]["reason"]

    assert reasons() == reasons(age=9) == ("STATIC", "excluded")
    assert reasons(age=30, user_agent="Googlebot/2.1") == ("STATIC", "bot")
    assert trial.counts() == {}
    assert reasons(age=30) == ("SPLIT", "assigned")


def test_bulk_only_previews_and_its_epoch_records_what_was_shown(server, key):
    trial = Green(server, key).put()
    flag = bulk(server.anyone, key)[""]
    assert (flag["variant"], flag["metadata"]["reason"], trial.counts()) == ("green", "preview", {})
    trial.put(weights=(1, 0))
    server.anyone.post(f"{FLAGS}/{key}", params={"epoch": flag["metadata"]["epoch"]}, json=USER)
    assert trial.counts() == {"green": (1, 0)}
    assert bulk(server.backend, key)[""]["metadata"] == {"reason": "returning"}


def test_bulk_lists_only_what_the_caller_needs(server, key):
    def trial(name, **fields):
        return Green(server, f"{key}{name}").put(**fields)

    trial("price", server_only=True)
    trial("draft", state="paused")
    entered = trial("entered")
    server.anyone.post(f"{FLAGS}/{entered.key}", json=USER)
    entered.do("pause")
    trial("rolled-back").do("stop")
    trial("shipped").do("stop", winner="green").do("archive")
    trial("forgotten").do("stop").do("archive")

    listed = {name: flag["variant"] for name, flag in bulk(server.anyone, key).items()}
    assert listed == {"entered": "green", "rolled-back": "control", "shipped": "green"}
    assert bulk(server.backend, key).keys() == {*listed, "price"}
    assert server.anyone.post(f"{FLAGS}/{key}draft", json=USER).json()["reason"] == "DISABLED"
    refused = server.anyone.post(f"{FLAGS}/{key}price", json=USER)
    assert (refused.status_code, refused.json()["errorCode"]) == (403, "GENERAL")


def test_the_etag_follows_the_answer(start_server):
    server = start_server()
    assert server.anyone.post(FLAGS, json=USER).json() == {"flags": []}
    trial = Green(server, "button").put()
    first = server.anyone.post(FLAGS, json=USER, headers={"origin": "https://shop.example"})
    assert "etag" in first.headers["access-control-expose-headers"]

    def again():
        return server.anyone.post(FLAGS, json=USER, headers={"if-none-match": first.headers["etag"]})

    trial.put(description="Nothing that a flag shows")
    assert (again().status_code, again().content, again().headers["etag"]) == (
        304,
        b"",
        first.headers["etag"],
    )
    trial.put("Greener")
    assert again().json()["flags"][0]["value"] == "Greener"


@pytest.mark.parametrize("path", ["", "/button"])
@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("", "TARGETING_KEY_MISSING", "targetingKey"),
        ('{"context": {"targetingKey": ""}}', "TARGETING_KEY_MISSING", "targetingKey"),
        ("{", "PARSE_ERROR", "not JSON"),
        ('{"context": []}', "INVALID_CONTEXT", "`context`"),
        ('{"context": {"targetingKey": true}}', "INVALID_CONTEXT", "targetingKey"),
        ('{"context": {"targetingKey": "u", "bio": "' + "x" * 2001 + '"}}', "INVALID_CONTEXT", "`bio`"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_request_has_the_protocols_shape(server, path, body, code, cause):
    answer = server.anyone.post(FLAGS + path, content=body)
    failure = answer.json()
    assert (answer.status_code, answer.headers["content-type"]) == (400, "application/json")
    assert cause in failure.pop("errorDetails")
    assert failure == {"errorCode": code} | ({"key": "button"} if path else {})


def test_an_unknown_flag_and_a_wrong_token(server, key):
    missing = server.anyone.post(f"{FLAGS}/{key}", json=USER)
    assert missing.status_code == 404
    assert (missing.json()["key"], missing.json()["errorCode"]) == (key, "FLAG_NOT_FOUND")
    wrong = server.client("wrong").post(FLAGS, json=USER)
    assert (wrong.status_code, wrong.json()["errorCode"]) == (401, "GENERAL")
