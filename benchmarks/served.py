"""`prefixhunter serve` as a process on loopback, for the benchmarks that watch it from outside."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import tomli_w

from prefixhunter.flows.text.packed import to_arrow
from tests.outputs.rigs import free_port

PATIENCE_SECONDS = 240
"""Enough for a first start, which compiles, on a busy machine."""


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {PATIENCE_SECONDS} s")
        time.sleep(0.05)
    return value


class Served:
    """It can be started and killed any number of times, and does not outlive its `with`."""

    def __init__(self, **settings):
        address = f"127.0.0.1:{free_port()}"
        self.http = httpx.Client(
            base_url=f"http://{address}", timeout=PATIENCE_SECONDS, trust_env=False
        )
        self.process = None
        self._folder = tempfile.TemporaryDirectory()
        self._config = Path(self._folder.name) / "config.toml"
        self._config.write_text(tomli_w.dumps({"listen": address, "state": "state"} | settings))
        self.state = self._config.parent / settings.get("state", "state")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        self._folder.cleanup()

    def start(self):
        command = [sys.executable, "-m", "prefixhunter", "serve", "--config", self._config]
        self.process = subprocess.Popen(command)

    def wait_until_ready(self):
        wait_for(lambda: self.get("/readyz"))

    def kill(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()

    def get(self, path):
        """None while it is down."""
        assert self.process.poll() is None, "the service has exited"
        with suppress(httpx.TransportError):
            return self.http.get(path)

    def send(self, batch):
        """Post records, again and again while the service is overloaded."""
        body = to_arrow(batch)
        while (answer := self.http.post("/v1/flows", content=body)).status_code == 429:
            time.sleep(0.2)
        assert answer.json()["accepted"] == len(batch), answer.text

    def settled_status(self):
        """The status, once every record that was sent has been counted."""
        return wait_for(lambda: not (s := self.get("/v1/status").json())["records_waiting"] and s)

    def cpu_seconds(self):
        ticks = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, kind="VmRSS"):
        """`VmRSS` is resident now, `VmHWM` its highest, and `VmData` what is reserved."""
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(text.partition(f"{kind}:")[2].split()[0]) * 1024 / 1e6
