"""What the tests of changing a running experiment share."""

import json

from tests.support.trial import ok


def variants(**payloads):
    return [{"key": key, "payload": payload} for key, payload in payloads.items()]


def document(trial):
    return ok(trial.server.admin.get(trial.path))


def log(trial):
    """Oldest first."""
    return [entry["text"] for entry in reversed(ok(trial.server.admin.get(f"{trial.path}/log")))]


def given(trial, subjects, variant):
    """Enrols the subjects, and gives those that got this variant."""
    return [one for one, got in zip(subjects, trial.variants(subjects), strict=True) if got == variant]


def stranger(trial, subject, **fields):
    return trial.server.anyone.post(
        "/v1/assign", json={"experiment": trial.key, "subject": subject, **fields}
    )


def flags(client, subject="ann"):
    answer = ok(client.post("/ofrep/v1/evaluate/flags", json={"context": {"targetingKey": subject}}))
    return {flag["key"]: flag for flag in answer["flags"]}


def heard(deliveries, kind):
    messages = [json.loads(body) for body, _ in deliveries]
    return [message["data"] for message in messages if message["type"] == f"experiment.{kind}"]
