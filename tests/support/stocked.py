"""A store with some of everything, and the commands that copy it."""

import subprocess

from tests.support.server import ALLOCATOR
from tests.support.trial import ok

DECADE = {"window": "P3650D"}
SHOPPERS = [f"shopper-{number}" for number in range(300)]
NEWCOMERS = [f"newcomer-{number}" for number in range(60)]
EXPERIMENTS = {
    "checkout": {
        "description": "Grün 🛒",
        "variants": [{"key": "a"}, {"key": "b", "payload": {"size": 2}}, {"key": "c", "weight": 2}],
        "segments": ["device"],
        "metrics": [
            {"key": "bought", "event": "order", **DECADE},
            {"key": "orders", "event": "order", "type": "count", **DECADE},
            {"key": "revenue", "event": "order", "type": "value", "model": "lognormal", **DECADE},
            {"key": "basket", "type": "ratio", "numerator": "revenue", "denominator": "orders"},
        ],
    },
    "retired": {
        "variants": [{"key": "a"}, {"key": "b"}],
        "metrics": [{"key": "revenue", "event": "order", "type": "value", **DECADE}],
    },
    "unlaunched": {
        "state": "paused",
        "variants": [{"key": "a"}, {"key": "b"}],
        "metrics": [{"key": "order"}],
    },
}
# 100 buyers, 150 orders, and a revenue of 1 + 2 + ... + 150 less a refund of 25.
ORDERS = [{"subject": SHOPPERS[n % 100], "event": "order", "id": n, "value": n + 1} for n in range(150)]
ORDERS.append({"subject": SHOPPERS[40], "event": "order", "id": "refund", "value": -25})


def assign(server, key, subjects, **fields):
    requests = [{"experiment": key, "subject": subject, **fields} for subject in subjects]
    return ok(server.backend.post("/v1/assign/batch", json=requests))


def variants(server, key, subjects, **fields):
    return "".join(answer["variant"] for answer in assign(server, key, subjects, **fields))


def stock(server):
    for key, document in EXPERIMENTS.items():
        ok(server.admin.put(f"/v1/experiments/{key}", json=document))
    assign(server, "checkout", SHOPPERS[:150], attributes={"device": "phone"}, covariates={"revenue": 12.5})
    for action in ("pause", "resume"):  # each opens an epoch
        ok(server.admin.post(f"/v1/experiments/checkout/{action}"))
    assign(server, "checkout", SHOPPERS[150:], attributes={"device": "desk"})
    assign(server, "retired", SHOPPERS[:120])
    ok(server.backend.post("/v1/events", json=[*ORDERS, {"subject": "stranger", "event": "order"}]))
    ok(server.admin.post("/v1/experiments/retired/stop", json={"winner": "b"}))
    ok(server.admin.post("/v1/experiments/retired/archive"))
    given = variants(server, "checkout", SHOPPERS)
    for subject, same_as in (("account", SHOPPERS[7]), (SHOPPERS[given.rindex(x)] for x in "ab")):
        ok(server.backend.post("/v1/links", json={"subject": subject, "same_as": same_as}))
    ok(server.admin.put("/v1/holdout", json={"share": 0.25}))


def command(*args, env=None):
    return subprocess.run([*ALLOCATOR, *map(str, args)], env=env, capture_output=True, text=True)


def succeeds(*args, env=None):
    ended = command(*args, env=env)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout
