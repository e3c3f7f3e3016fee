"""One tab of Chromium or Firefox, with what it logged and what it asked for."""

import json
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from helpers import unavailable

_PATIENCE = 120
# What a small laptop shows of a page.
HEIGHT = 640


class Tab:
    def __init__(self):
        self.complaints, self.requests = [], []

    def wait_for(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not self.settled(f"document.readyState == 'complete' && Boolean({condition})"):
            assert time.monotonic() < deadline, condition
            time.sleep(0.05)

    def wait_for_complaint(self):
        deadline = time.monotonic() + _PATIENCE
        while not self.complaints:
            assert time.monotonic() < deadline, "The browser complained of nothing."
            # The browser's events are read only during a call.
            self.evaluate("0")

    def back(self, steps, condition):
        self.evaluate(f"history.go(-{steps})")
        self.wait_for(condition)

    def settled(self, condition):
        try:
            return self.evaluate(condition)
        except Exception:
            # The page that was asked has just made way for the next.
            return False

    def tab_to(self, selector, most=120):
        """By the Tab key alone. The element must then be seen to have the focus."""
        for _ in range(most):
            self.press("Tab")
            if self.evaluate(f"document.activeElement.matches({json.dumps(selector)})"):
                assert (
                    self.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
                )
                return
        raise AssertionError(f"The keyboard never reaches {selector}")


class _Chromium(Tab):
    def __init__(self, page):
        super().__init__()
        page.on("console", lambda message: self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.set_default_timeout(1000 * _PATIENCE)
        self.page, self.goto, self.evaluate = page, page.goto, page.evaluate
        self.press, self.type = page.keyboard.press, page.keyboard.type

    def resize(self, width):
        self.page.set_viewport_size({"width": width, "height": HEIGHT})


class _Firefox(Tab):
    """By WebDriver BiDi, which Firefox speaks itself. Playwright needs a build of its own."""

    def __init__(self, socket):
        super().__init__()
        self._socket, self._numbers = socket, count()
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._call("session.subscribe", events=events, contexts=[self._context])
        # Firefox tells BiDi nothing of what the policy blocks.
        tell = "addEventListener('securitypolicyviolation', e => console.error(e.blockedURI))"
        self._call("script.addPreloadScript", functionDeclaration=f"() => {tell}")

    def _call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(_PATIENCE))).get("id") != number:
            if message["method"] == "log.entryAdded":
                self.complaints.append(message["params"]["text"])
            else:
                self.requests.append(message["params"]["request"]["url"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, code):
        asked = {"target": {"context": self._context}, "awaitPromise": True}
        found = self._call("script.evaluate", expression=f"JSON.stringify({code})", **asked)
        return json.loads(found["result"].get("value", "null"))

    def press(self, key):
        self.type({"Tab": "\ue004", "Enter": "\ue007", "Space": " "}[key])

    def type(self, text):
        keys = [{"type": way, "value": key} for key in text for way in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": keys}
        self._call("input.performActions", context=self._context, actions=[keyboard])

    def resize(self, width):
        size = {"width": width, "height": HEIGHT}
        self._call("browsingContext.setViewport", context=self._context, viewport=size)


@contextmanager
def chromium():
    """Playwright's browser."""
    program = shutil.which("chromium") or unavailable("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def chromium_tab():
    with chromium() as browser:
        yield _Chromium(browser.new_page())


@contextmanager
def firefox_tab():
    found = shutil.which("firefox-esr") or shutil.which("firefox")
    program = found or unavailable("Firefox is not installed")
    from websockets.sync.client import connect

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # It would otherwise look up its makers' hosts.
        Path(profile, "user.js").write_text('user_pref("network.dns.disabled", true);')
        said = Path(profile, "said.txt")
        command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        with said.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as firefox:
            try:
                while not (address := re.search(r"ws://\S+(?=\n)", said.read_text())):
                    assert firefox.poll() is None, said.read_text()
                    time.sleep(0.1)
                with connect(f"{address[0]}/session", proxy=None, max_size=None) as socket:
                    yield _Firefox(socket)
            finally:
                firefox.terminate()
