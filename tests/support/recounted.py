"""An experiment on a server with a journal, whose figures come a moment after the events."""

import time

from tests.support.trial import Trial, ok
from tests.support.waiting import wait_for


class RecountedTrial(Trial):
    def named(self, event):
        """An event's name that no other test has."""
        return f"{event} {self.key}"

    def send(self, event, subjects, **fields):
        return self.track_all(subjects, event=self.named(event), **fields)

    def edit(self, **fields):
        ok(self.put(**fields))
        return self.recounted()

    def recounted(self):
        """The status, once all that is recounted in it has every event so far."""
        now = time.time()

        def ready():
            status = self.status()
            pending = status["health"].get("journal", {}).get("pending")
            return not pending and all(one.get("as_of", now) >= now for one in status["metrics"]) and status

        return wait_for(ready, 60, 0.05)

    def enrol(self, subjects, **fields):
        """The subjects of each variant."""
        variants = self.variants(subjects, **fields)
        pairs = list(zip(subjects, variants, strict=True))
        return {key: [one for one, variant in pairs if variant == key] for key in ("control", "green")}

    def decided(self, action):
        return wait_for(lambda: (found := self.status()["decision"])["action"] == action and found, 60, 0.05)

    def log(self):
        return [change["text"] for change in ok(self.server.admin.get(f"{self.path}/log"))]


def sums(status, key, *fields):
    metric = next(one for one in status["metrics"] if one["key"] == key)
    return tuple(sum(variant[field] for variant in metric["variants"]) for field in fields)
