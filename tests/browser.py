"""Drives headless Chromium over its debugging pipe, which needs no driver and no port."""

import base64
import fcntl
import json
import os
import select
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    *["--no-sandbox"] * (os.geteuid() == 0),  # it will not start as root otherwise
]
PATIENCE = 120  # seconds


class Browser:
    def __init__(self, profile):
        (its_input, self.output), (self.input, its_output) = os.pipe(), os.pipe()
        # It reads descriptor 3 and writes 4, so ours must first be out of the way.
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (its_input, its_output)]
        self.process = subprocess.Popen(
            [
                *("bash", "-c", f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}', "bash"),
                *(CHROMIUM, *FLAGS, f"--user-data-dir={profile}"),
            ],
            pass_fds=ends,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for end in (its_input, its_output, *ends):
            os.close(end)
        self.buffer, self.events, self.session = b"", [], {}
        tab = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def close(self):
        os.close(self.output)  # which asks it to quit
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            os.close(self.input)

    def send(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.output, json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self._receive()):
            pass
        assert "result" in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self.buffer:
            assert select.select([self.input], [], [], PATIENCE)[0], "Chromium is silent"
            chunk = os.read(self.input, 2**20)
            assert chunk, "Chromium has gone"
            self.buffer += chunk
        line, self.buffer = self.buffer.split(b"\0", 1)
        self.events.append(json.loads(line))
        return self.events[-1]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, url, width=1280, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        for each in ("about:blank", url):  # a change of the fragment alone would load nothing
            self.events.clear()
            self.send("Page.navigate", url=each)
            while not self.seen("Page.loadEventFired"):
                self._receive()

    def value(self, expression):
        answer = self.send(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def visible(self, selector, what="e.textContent"):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(e => e.checkVisibility()).map(e => {what})")

    def click(self, selector):
        """On the first match that can be seen. It waits for a change of the address to be heard."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        self.value(f"{found}.find(e => e.checkVisibility()).click()")
        self.value("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def back(self):
        self.value("new Promise(done => { onpopstate = () => setTimeout(done); history.back() })")

    def press_enter(self, selector):
        self.value(f"document.querySelector({json.dumps(selector)}).focus()")
        for kind in ("keyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key="Enter", text="\r")

    def choose(self, name, option):
        select = f"document.querySelector('[name={name}]')"
        self.value(f"{select}.value = {json.dumps(option)}")
        self.value(f"{select}.dispatchEvent(new Event('change'))")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
