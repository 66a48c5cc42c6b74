"""A browser window that tests use with the keyboard alone: Chromium through Playwright, or a stock Firefox."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

HEIGHT = 800
TIMEOUT_S = 20
MAX_TAB_COUNT = 200
# WebDriver's code points for the keys that are not characters.
KEY_CODES = {
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Escape": "\ue00c",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
    "Shift": "\ue008",
    "Control": "\ue009",
}
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


class Window:
    """A subclass has `load(url)`, `evaluate(expression)`, `press_key(key)`, and its scripts' `errors`."""

    def open(self, path, fragment=""):
        self.load("about:blank")
        self.load(path.resolve().as_uri() + fragment)
        self.wait_until_rendered()

    def reload(self):
        self.evaluate("(window.isStale = true, setTimeout(() => location.reload()), null)")
        self.wait_until("!window.isStale")
        self.wait_until_rendered()

    def wait_until_rendered(self):
        self.wait_until("document.querySelector('#viewer[aria-busy=false]') !== null")

    def wait_until(self, expression):
        deadline = time.monotonic() + TIMEOUT_S
        while not self.try_evaluate(expression):
            assert time.monotonic() < deadline, expression
            time.sleep(0.02)

    def try_evaluate(self, expression):
        try:
            return self.evaluate(expression)
        except Exception:  # a navigation destroyed the script's context
            return False

    def wait_for_text(self, selector, text):
        elements = f"[...document.querySelectorAll({selector!r})]"
        self.wait_until(f"{elements}.some((each) => each.textContent.includes({json.dumps(text)}))")

    def press(self, *keys):
        for key in keys:
            self.press_key(key)

    def tab_to(self, selector, text="", key="Tab"):
        """Press `key` until the focused element matches `selector` and contains `text`."""
        element = "document.activeElement"
        for _ in range(MAX_TAB_COUNT):
            if self.evaluate(f"{element}.matches({selector!r}) && {element}.textContent.includes({text!r})"):
                return
            self.press_key(key)
        raise AssertionError(f"{key} does not reach {selector} with {text!r}")

    def get_texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def get_text(self, selector):
        return self.get_texts(selector)[0]

    def is_on_screen(self, selector):
        """Return True if the centre of `selector` is in the window, and is neither clipped nor covered."""
        return self.evaluate(f"""((element) => {{
            const {{ x, y, width, height }} = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }})(document.querySelector({selector!r}))""")

    def has_overflow(self):
        return self.evaluate("""[document.documentElement, document.getElementById("details")]
            .some((each) => each.scrollWidth > each.clientWidth)""")


class ChromiumWindow(Window):
    def __init__(self, browser, width):
        self.width, self.errors = width, []
        self.page = browser.new_page(viewport={"width": width, "height": HEIGHT}, offline=True)
        self.page.on("pageerror", self.errors.append)
        self.page.on("console", lambda message: self.errors.append(message.text))
        self.load, self.evaluate, self.press_key = (
            self.page.goto,
            self.page.evaluate,
            self.page.keyboard.press,
        )


class FirefoxWindow(Window):
    """A WebDriver BiDi client, since Playwright drives only its own build of Firefox."""

    def __init__(self, socket, width):
        self.width, self.errors = width, []
        self._socket, self._command_ids = socket, count(1)
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.create", type="tab")["context"]
        viewport = {"width": width, "height": HEIGHT}
        self._send("browsingContext.setViewport", context=self._context, viewport=viewport)

    def _send(self, method, **parameters):
        command_id = next(self._command_ids)
        self._socket.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(3 * TIMEOUT_S))).get("id") != command_id:
            self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def load(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        result = self._send(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def press_key(self, key):
        codes = [KEY_CODES.get(name, name) for name in re.split(r"(?<=\w)\+", key)]
        actions = [{"type": "keyDown", "value": code} for code in codes]
        actions += [{"type": "keyUp", "value": code} for code in reversed(codes)]
        source = {"type": "key", "id": "keyboard", "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])


@contextmanager
def open_firefox(executable, profile_directory, width):
    preferences = (
        f'user_pref("{name}", {json.dumps(value)});' for name, value in FIREFOX_PREFERENCES.items()
    )
    (profile_directory / "user.js").write_text("\n".join(preferences))
    command = [executable, "--headless", "--profile", profile_directory, "--remote-debugging-port", "0"]
    log_path = profile_directory / "stderr.log"
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 6 * TIMEOUT_S
            while not (address := re.search(r"listening on (ws://\S+)\n", log_path.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.05)
            with connect(f"{address[1]}/session", proxy=None, max_size=None, ping_interval=None) as socket:
                yield FirefoxWindow(socket, width)
        finally:
            process.terminate()
