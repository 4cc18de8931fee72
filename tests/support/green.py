"""An experiment in which everyone gets "green", so that a default cannot pass for an answer."""

import pytest

from tests.support.waiting import wait_for


class Green:
    """Its one metric counts the events named `event`."""

    def __init__(self, server, key, event=None):
        self.server, self.key, self.event = server, key, event or key
        self.path = f"/v1/experiments/{key}"

    def put(self, payload="Green", weights=(0, 1), **fields):
        variants = [
            {"key": "control", "weight": weights[0]},
            {"key": "green", "weight": weights[1], "payload": payload},
        ]
        metrics = [{"key": "events", "event": self.event, "type": "count"}]
        answer = self.server.admin.put(self.path, json={"variants": variants, "metrics": metrics, **fields})
        assert answer.is_success, answer.text
        return self

    def do(self, action, **body):
        self.server.admin.post(f"{self.path}/{action}", json=body or None).raise_for_status()
        return self

    def counts(self):
        """Subjects and events, for each variant that has any."""
        variants = self.server.admin.get(f"{self.path}/status").json()["metrics"][0]["variants"]
        return {one["key"]: (one["subjects"], one["total"]) for one in variants if one["subjects"]}

    def reaches(self, subjects, events):
        wait_for(lambda: self.counts() == {"green": (subjects, events)})


@pytest.fixture
def trial(server, key):
    return Green(server, key).put()
