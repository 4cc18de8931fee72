"""Real Firefox, over WebDriver BiDi. Playwright drives only its own build of Firefox."""

import json
import re
import shutil
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from allocator.runtime.child_process import ChildProcess
from tests.support.waiting import wait_for

# No background networking: without DNS it can reach nothing but the tests' own pages.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "app.update.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])

    errors = ()  # uncaught in any page

    def call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(60))).get("id") != number:
            if message.get("params", {}).get("type") == "javascript":
                self.errors += (message["params"]["text"],)
        assert message["type"] == "success", message
        return message["result"]

    @contextmanager
    def new_page(self):
        """For a new visitor. An uncaught error fails the test."""
        self.errors, visitor = (), self.call("browser.createUserContext")["userContext"]
        yield Page(self, self.call("browsingContext.create", type="window", userContext=visitor)["context"])
        self.call("browser.removeUserContext", userContext=visitor)
        assert not self.errors


class Page:
    """The few methods of Playwright's page that the tests of both browsers use."""

    def __init__(self, firefox, context):
        self._call, self._context = firefox.call, context

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        code = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        result = self._call(
            "script.evaluate", expression=code, target={"context": self._context}, awaitPromise=True
        )
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        wait_for(lambda: self.evaluate(f"{element}?.checkVisibility({{visibilityProperty: true}})"))
        box = self.evaluate(
            f"({element}.scrollIntoView({{block: 'nearest'}}), {element}.getBoundingClientRect())"
        )
        move = {
            "type": "pointerMove",
            "x": int(box["x"] + box["width"] / 2),
            "y": int(box["y"] + box["height"] / 2),
        }
        actions = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        self._call("input.performActions", context=self._context, actions=[mouse])


@contextmanager
def launch_firefox(folder):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "these tests need `firefox-esr` or `firefox` on PATH"
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (folder / "user.js").write_text("".join(lines))
    log = folder / "firefox.log"
    child = ChildProcess(
        [path, "--headless", "--no-remote", "--profile", str(folder), "--remote-debugging-port", "0"], log
    )
    try:
        address = wait_for(lambda: re.search(r"BiDi listening on (ws://\S+)", log.read_text()), 60)[1]
        with connect(f"{address}/session", proxy=None) as socket:
            yield Firefox(socket)
    finally:
        child.stop()
