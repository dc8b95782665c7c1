"""Headless Chromium, driven through its DevTools pipe."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from typing import Any

import pytest

from .wait import MAX_WAIT, wait_until

PROGRAMS = ("chromium-headless-shell", "chromium")
FLAGS = ("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic",
         "--no-first-run", "--disable-background-networking", "--disable-component-update",
         "--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")


class Browser:
    """One tab. `errors` collects what the console would show in red or yellow."""

    def __init__(self) -> None:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if not program:
            pytest.skip("Chromium is not installed")
        self.errors: list[str] = []
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._received = b""
        self._last_id = 0
        self._session: dict[str, str] = {}
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *FLAGS, *as_root,
             f"--user-data-dir={self._profile.name}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Runtime.enable")
        self.call("Log.enable")

    def _receive(self) -> dict[str, Any]:
        while b"\0" not in self._received:
            assert select.select([self._process.stdout], [], [], 3 * MAX_WAIT)[0], "Chromium hangs"
            data = self._process.stdout.read(1 << 16)
            assert data, "Chromium has exited"
            self._received += data
        message, self._received = self._received.split(b"\0", 1)
        return json.loads(message)

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        self._last_id += 1
        request = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._last_id:
            event = message.get("params", {})
            level = event.get("entry", {}).get("level") or event.get("type")
            if "exceptionDetails" in event or level in ("error", "warning"):
                self.errors.append(str(event))
        assert "error" not in message, f"{method}: {message['error']}"
        return message["result"]

    def run(self, script: str) -> Any:
        """The script's value, awaited if it is a promise."""
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True,
                          awaitPromise=True)
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply["result"].get("value")

    def open(self, url: str) -> None:
        self.run("window.isOld = true")
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.run("!window.isOld && document.readyState == 'complete'"), url)

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def texts(self, selector: str) -> list[str]:
        return self.run(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def click(self, selector: str) -> None:
        self.run(f"document.querySelector({json.dumps(selector)}).click()")

    def wait_for(self, selector: str, text: str) -> None:
        wait_until(lambda: any(text in found for found in self.texts(selector)),
                   lambda: f"{text!r} in {self.texts(selector)}; {self.texts('[role=alert]')}")

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._profile.cleanup()
