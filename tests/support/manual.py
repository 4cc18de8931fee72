"""The examples of a page under docs/, aimed at a test's server."""

import json
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


class Manual:
    """Creates the experiments that the page defines in JSON, afresh."""

    def __init__(self, name, server):
        self._server = server
        self._text = (DOCS / name).read_text(encoding="utf-8").replace("https://ab.example.com", server.url)
        for example in map(json.loads, self.examples("json")):
            path = f"/v1/experiments/{example['key']}"
            server.admin.delete(path)
            server.admin.put(path, json=example).raise_for_status()

    def examples(self, language):
        return re.findall(rf"```{language}\n(.*?)```", self._text, re.DOTALL)

    def conversions(self, key):
        """Subjects and conversions, for each variant that has any."""
        variants = self._server.admin.get(f"/v1/experiments/{key}/status").json()["metrics"][0]["variants"]
        return {one["key"]: (one["subjects"], one["conversions"]) for one in variants if one["subjects"]}
